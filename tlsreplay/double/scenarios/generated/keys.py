"""Each kind of key under each key exchange, and each form of bad signature in each place."""

from collections.abc import Iterator
from itertools import product

from tlsreplay.double.faults.arguments import KEYS

# The words for each key exchange or kind of signer, and the key that the double then has.
_SERVERS = {
    "ecdhe-ecdsa": ("--cert-type=ecdsa", "secp256r1"),
    "ecdhe-rsa": ("--cert-type=rsa", "rsa"),
    "dhe-rsa": ("$dhe", "rsa"),
    "rsa": ("$rsa", "rsa"),
}
_SIGNERS = {"ecdsa": ("--cert-type=ecdsa", "secp256r1"), "rsa": ("--cert-type=rsa", "rsa")}
# For each scheme: the versions that have it, its words, the forms that could be forged, and those
# that are only another encoding of a true signature.
_FORMS = {
    "ecdsa": (
        "13 12 10",
        "--cert-type=ecdsa",
        "zero zero-s order",
        "unreduced padded-integer third-integer long-length",
    ),
    "ed25519": ("13 12", "--cert-type=ed25519", "zero", "unreduced"),
    "pss": ("13", "--cert-type=rsa", "", "no-salt long-salt"),
    "pkcs1": (
        "12",
        "--cert-type=rsa",
        "zero trailing-garbage garbage-padding short-padding block-type garbage-parameters"
        " garbage-field garbage-length empty-digest",
        "long-length bare-digest",
    ),
    "rsa": (
        "10",
        "--cert-type=rsa",
        "zero trailing-garbage garbage-padding short-padding block-type",
        "",
    ),
}


def lines() -> Iterator[str]:
    yield from _keys()
    for (scheme, (versions, words, forged, loose)), side in product(_FORMS.items(), "CS"):
        for version, form in product(versions.split(), f"{forged} {loose}".split()):
            message = (
                "ServerKeyExchange" if side == "S" and version != "13" else "CertificateVerify"
            )
            yield (
                f"{side} {version} signature/{scheme}-{form} bad-signature:{message}:{form}"
                f" $any several {words} {'$auth' if side == 'C' else ''}"
                f" {'may' if form in loose.split() else ''}"
            )


def _keys() -> Iterator[str]:
    for side, version in product("CS", ("13", "12", "10")):
        setups = _SERVERS if side == "S" and version != "13" else _SIGNERS
        for (name, (words, usual)), key in product(setups.items(), KEYS):
            # The two kinds of RSA certificate hold one key, so there the signature is true.
            is_unsigned = words == "$rsa" or (usual, key) == ("rsa", "rsa-pss")
            title = f"{'survives' if is_unsigned else 'signature'}/{key}-key-under-{name}"
            if key != usual:
                auth = "$auth" if side == "C" else ""
                yield f"{side} {version} {title} other-key:{key} {words} {auth} $any several late"
