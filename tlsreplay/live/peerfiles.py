"""What a double's real peer needs: the CA, a certificate of its own, and a ready ssl context."""

import os
import shutil
import tempfile
import warnings
import weakref
from functools import cached_property
from typing import TYPE_CHECKING

from tlsreplay.endpoint.identity import Identity, pem
from tlsreplay.endpoint.role import Role
from tlsreplay.sides import CLIENT, SERVER, peer_of
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS12

if TYPE_CHECKING:
    import ssl


def ca_pem(role: Role) -> str:
    """With a certificate of the user's, the end of its chain."""
    from tlsreplay.endpoint.certificates import authority  # slow to import

    own = role.profile.identity
    return pem("CERTIFICATE", own.chain[-1] if own else authority(role.profile.seed).certificate)


def chain_pem(identity: Identity) -> str:
    return "".join(pem("CERTIFICATE", der) for der in identity.chain)


def key_pem(identity: Identity) -> str:
    from cryptography.hazmat.primitives import serialization as s  # slow to import

    return str(
        identity.key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()), "ascii"
    )


class PeerFiles:
    """Files are made on first use, in a folder that only their owner can read."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self._folder: str | None = None

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, name: str, text: str) -> str:
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="tlsreplay-")
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        path = os.path.join(self._folder, name)
        with open(path, "w", encoding="ascii") as file:
            file.write(text)
        return path

    @cached_property
    def ca(self) -> str:
        return self._write("ca.pem", ca_pem(self.role))

    @cached_property
    def certificate_and_key(self) -> str:
        identity = self.role.identity(peer_of(self.role.side))
        return self._write("peer.pem", chain_pem(identity) + key_pem(identity))

    def context(self) -> "ssl.SSLContext":
        import ssl

        role, profile = self.role, self.role.profile
        h = role.script.handshake if role.script else None
        serves = role.side == CLIENT
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serves else ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=ca_pem(role))
        context.verify_flags |= (
            ssl.VERIFY_X509_PARTIAL_CHAIN if profile.identity else ssl.VERIFY_X509_STRICT
        )
        version = h.version if h else profile.version
        suites = [h.suite] if h and h.suite else profile.suites
        if (version and version < TLS12) or any(suite.versions[0] <= TLS12 for suite in suites):
            context.set_ciphers("ALL:eNULL:@SECLEVEL=0")  # of this context alone
            with warnings.catch_warnings(action="ignore"):
                context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        hello = h and h.get(CLIENT, m.ClientHello)
        chosen = (h.alpn,) if h and h.alpn else None
        recorded = chosen if serves else hello and hello.get(ext.ALPN)
        names = [name.decode() for name in profile.alpn or recorded or () if name.isascii()]
        if names:
            context.set_alpn_protocols(names)
        steps = role.script.steps if role.script else ()
        asks = any(s.sender == SERVER and s.kind is m.CertificateRequest for s in steps)
        gives = any(s.sender == CLIENT and s.kind is m.CertificateVerify for s in steps)
        authenticates = profile.client_auth or "post-handshake-auth" in profile.then
        if serves or gives or authenticates:
            context.load_cert_chain(self.certificate_and_key)
        if serves and (asks or authenticates or profile.identity or role.certificate_faults):
            context.verify_mode = ssl.CERT_OPTIONAL if asks and not gives else ssl.CERT_REQUIRED
        elif gives or authenticates:
            context.post_handshake_auth = True
        return context
