"""What a double's real peer needs: the CA, a certificate of its own, and a ready ssl context."""

import shutil
import ssl
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tlsreplay.analysis.certificates import describe
from tlsreplay.double.ech import minted_key
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.errors import UsageError
from tlsreplay.pki.certificates import authority
from tlsreplay.pki.identity import Identity, pem
from tlsreplay.pki.revocation import crl_pem
from tlsreplay.pki.signing import PSS_KEY, RSA_KEY
from tlsreplay.sides import CLIENT, SERVER, peer_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import prefixed
from tlsreplay.wire.registry import TLS10, TLS12


def ca_pem(factory: DoubleFactory) -> str:
    """With a certificate of the user's, the end of its chain."""
    own = factory.profile.identity
    return pem("CERTIFICATE", own.chain[-1] if own else authority(factory.profile.seed).certificate)


def chain_pem(identity: Identity) -> str:
    return "".join(pem("CERTIFICATE", der) for der in identity.chain)


def key_pem(identity: Identity) -> str:
    der = identity.key.private_bytes(s.Encoding.DER, s.PrivateFormat.PKCS8, s.NoEncryption())
    if identity.public.kind == "RSA-PSS":  # cryptography labels it as plain RSA
        der = b"\x30\x82" + prefixed(2, der[4:].replace(RSA_KEY, PSS_KEY, 1))
    return pem("PRIVATE KEY", der)


def ech_pem(seed: str | None) -> str:
    """The key that a client with --ech encrypts to, and its ECHConfigList (RFC 9934)."""
    config, private = minted_key(seed)
    key = X25519PrivateKey.from_private_bytes(private)
    der = key.private_bytes(s.Encoding.DER, s.PrivateFormat.PKCS8, s.NoEncryption())
    return pem("PRIVATE KEY", der) + pem("ECHCONFIG", prefixed(2, config.encode()))


def valid_hostname(factory: DoubleFactory) -> str:
    """The server's name. A certificate of the user's is valid only for its own."""
    own = factory.profile.identity
    if not own or factory.side == CLIENT or factory.profile.sni:
        return factory.hostname
    words = describe(own.chain[0])
    common = [part[3:] for part in words.get("subject", "").split(", ") if part.startswith("CN=")]
    names = words["names"].split(", ") if "names" in words else common
    return (
        factory.hostname if factory.hostname in names or not names else names[0].replace("*", "www")
    )


class PeerFiles:
    """For the peer of `factory`'s double. Its certificate is from `issuer`, if that is another.

    Files are made on first use, in a folder that only their owner can read.
    """

    def __init__(self, factory: DoubleFactory, issuer: DoubleFactory | None = None) -> None:
        self.factory, self._issuer = factory, issuer or factory
        self._folder: str | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def _file(self, name: str, text: Callable[[], str]) -> str:
        with self._lock:
            if not self._folder:
                self._folder = tempfile.mkdtemp(prefix="tlsreplay-")
                weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
            if not (path := Path(self._folder, name)).exists():
                path.write_text(text(), encoding="ascii")
        return str(path)

    @cached_property
    def _identity(self) -> Identity:
        return self._issuer.identity(peer_of(self.factory.side))

    def ca(self) -> str:
        return self._file("ca.pem", lambda: ca_pem(self.factory))

    def crl(self) -> str:
        return self._file("crl.pem", lambda: crl_pem(authority(self.factory.profile.seed)))

    def certificate(self) -> str:
        return self._file("cert.pem", lambda: chain_pem(self._identity))

    def key(self) -> str:
        return self._file("key.pem", lambda: key_pem(self._identity))

    def certificate_and_key(self) -> str:
        return self._file("peer.pem", lambda: chain_pem(self._identity) + key_pem(self._identity))

    def ech_key(self) -> str:
        return self._file("ech.pem", lambda: ech_pem(self.factory.profile.seed))

    def context(self) -> ssl.SSLContext:
        """For the double's peer: it verifies the double, and can negotiate what that does."""
        factory, profile = self.factory, self.factory.profile
        if profile.transport.has_datagrams:
            name = profile.transport.name.upper()
            raise UsageError(
                f"Python's ssl module has no {name}; give your library ca_file instead"
            )
        serves = factory.side == CLIENT
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serves else ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=ca_pem(factory))
        context.verify_flags |= (
            ssl.VERIFY_X509_PARTIAL_CHAIN if profile.identity else ssl.VERIFY_X509_STRICT
        )
        _allow_version_and_suite(context, factory)
        if names := _protocols(factory):
            context.set_alpn_protocols(names)
        steps = factory.recorded_steps.steps if factory.recorded_steps else ()
        asks = any(s.sender == SERVER and s.kind is m.CertificateRequest for s in steps)
        gives = any(s.sender == CLIENT and s.kind is m.CertificateVerify for s in steps)
        authenticates = profile.client_auth or "post-handshake-auth" in profile.then
        if serves or gives or authenticates:
            context.load_cert_chain(self.certificate_and_key())
        if serves and (asks or authenticates or profile.identity or factory.certificate_faults):
            context.verify_mode = ssl.CERT_OPTIONAL if asks and not gives else ssl.CERT_REQUIRED
        elif gives or authenticates:
            context.post_handshake_auth = True
        return context


def _allow_version_and_suite(context: ssl.SSLContext, factory: DoubleFactory) -> None:
    """A client gains the old ones that the double needs. A server keeps to the recorded ones."""
    h = factory.recorded_steps.handshake if factory.recorded_steps else None
    version = h.version if h else factory.profile.version
    suites = [h.suite] if h and h.suite else factory.profile.suites
    with warnings.catch_warnings(action="ignore"):  # ssl warns of TLS 1.0 and 1.1
        if (version and version < TLS12) or any(suite.versions[0] <= TLS12 for suite in suites):
            context.set_ciphers("ALL:eNULL:@SECLEVEL=0")  # of this context alone
            context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        if factory.side == SERVER or not h or not h.suite:
            return
        # ssl cannot name TLS 1.3's suites, so there the most it can do is let the client choose.
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        if TLS10 <= h.version <= TLS12:
            context.maximum_version = ssl.TLSVersion(h.version)
            for cipher in context.get_ciphers():
                if cipher["id"] & 0xFFFF == h.suite.code:
                    context.set_ciphers(f"{cipher['name']}:@SECLEVEL=0")


def _protocols(factory: DoubleFactory) -> list[str]:
    """The given ALPN names, or those that the recorded peer chose or offered."""
    names = factory.profile.alpn
    if factory.recorded_steps and not names:
        h = factory.recorded_steps.handshake
        if factory.side == CLIENT:
            names = (h.alpn,) if h.alpn else ()
        elif hello := h.get(CLIENT, m.ClientHello):
            names = hello.get(ext.ALPN) or ()
    return [name.decode() for name in names if name and name.isascii()]
