"""Sound certificates with a stapled OCSP response that does not vouch for them (RFC 6960 §3.2).

revocation.py makes the responses.
"""

from tlsreplay.pki.flaws.flaw import FLAWS, Flaw

_DESCRIPTIONS = {
    "revoked": "It is in the CRL that `--crl-out` writes, and a stapled response says so too.",
    "status-revoked": "The response says that it is revoked.",
    "status-second": "The response has another certificate as good, and then this one as revoked.",
    "status-stale": "The response says good, but only until 2021.",
    "status-other-serial": "The response says good, of another serial number.",
    "status-other-issuer": "The response says good, of this serial number under another CA.",
    "status-forged": "The response says good, and has the CA's name but another key's signature.",
    "status-unauthorised": "The response is signed by a leaf that is no responder.",
    "status-unknown": "The response says that the CA does not know it.",
    "status-error": "The response is the error tryLater.",
    "status-empty": "The response is about no certificate at all.",
}
FLAWS.update({kind: Flaw("status", text, lambda c: None) for kind, text in _DESCRIPTIONS.items()})
STATUS_FLAWS = frozenset(_DESCRIPTIONS)
