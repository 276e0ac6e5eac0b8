"""Faults that change what a message says, each in one particular way."""

from dataclasses import replace

from tlsreplay.double.faults.fault import Edit, Fault, Rank, flipped
from tlsreplay.double.faults.fields import if_encodable
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.double.options import Hook
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.endpoint.script import kind_of
from tlsreplay.errors import UsageError
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.protocol.rules.server_hello import downgrade_sentinel
from tlsreplay.sides import SERVER
from tlsreplay.wire import compression, registry
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, DecodeError, Reader, Vector, prefixed
from tlsreplay.wire.registry import EXTENSIONS, FALLBACK_SCSV, TLS13


class AddExtension(Edit):
    syntax = "add-extension:MESSAGE:NAME[=HEX]"
    unapplied = "no {} that can hold extensions was sent"
    extension: int
    body: bytes | None

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        match message:
            case m.Certificate(certificate_list=[leaf, *rest]) if leaf.extensions is not None:
                entries = leaf.replace(extensions=self._added_to(leaf)), *rest
                return if_encodable(message, lambda: message.replace(certificate_list=entries))
            case ext.Extensible() if isinstance(message, m.ClientHello | m.ServerHello) or (
                vars(message)["extensions"] is not None
            ):
                extensions = self._added_to(message)
                return if_encodable(message, lambda: message.replace(extensions=extensions))
        return message

    def _added_to(self, holder: ext.Extensible) -> tuple[ext.Extension, ...]:
        """It is decoded if it can be, so that a later fault can change it."""
        block, body = holder.fields["extensions"].wire, self.body or b""
        assert isinstance(block, Vector)
        try:
            new = block.item.read(Reader(self.extension.to_bytes(2) + prefixed(2, body)), Context())
        except (DecodeError, OverflowError):
            new = ext.Extension(self.extension, body)
        old = holder.all_extensions
        place = len(old) - (bool(old) and old[-1].form is ext.OFFERED_PSKS)
        return *old[:place], new, *old[place:]


def _without(message: m.Message, name: str) -> m.Message:
    if isinstance(message, m.Certificate):
        entries = tuple(entry.without(name) for entry in message.certificate_list)
        return message.replace(certificate_list=entries)
    if isinstance(message, m.ClientHello) and name == "renegotiation_info":
        # The signalling suite says the same as the extension (RFC 5746 §3.3).
        suites = (s for s in message.cipher_suites if s != registry.EMPTY_RENEGOTIATION_INFO_SCSV)
        message = message.replace(cipher_suites=tuple(suites))
    return message.without(name) if isinstance(message, ext.Extensible) else message


class RemoveExtension(Edit):
    syntax = "remove-extension:MESSAGE:NAME"
    unapplied = "no {} held that extension"
    extension: int

    @property
    def bypasses(self) -> str | None:
        is_exchange = (self.message, self.extension) == ("ServerHello", EXTENSIONS["key_share"])
        return "There is no key exchange, so anyone can work out the keys." if is_exchange else None

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        return _without(message, EXTENSIONS.name(self.extension))


class OmitExtension(RemoveExtension):
    syntax = "omit-extension:NAME"
    unapplied = "no message held that extension"


class MacThenEncrypt(Edit):
    """Unlike `omit-extension`, this applies also to a peer that lacks encrypt-then-MAC."""

    syntax = "mac-then-encrypt"
    unapplied = "no hello was sent"

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        return _without(message, "encrypt_then_mac")

    def counts_as_applied(self, out: Outgoing) -> bool:
        return isinstance(out.message, m.ClientHello | m.ServerHello)


class NoNeedlessCookie(Edit):
    """The cookie stays if the client has sent every share, and there is nothing else to ask for."""

    syntax = "no-needless-cookie"
    unapplied = "no HelloRetryRequest was sent"

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        asks_for_share = isinstance(message, m.HelloRetryRequest) and message.has("key_share")
        return _without(message, "cookie") if asks_for_share else message

    def counts_as_applied(self, out: Outgoing) -> bool:
        return isinstance(out.message, m.HelloRetryRequest)


class DowngradeSentinel(Edit):
    """Admit that we could have gone higher (RFC 8446 §4.1.3, RFC 7507 §4)."""

    syntax, usual_subject = "downgrade-sentinel", "Hello"
    unapplied = "no hello for TLS 1.2 or older was sent"

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        if isinstance(message, m.ServerHello) and message.selected_version < TLS13:
            return message.replace(random=message.random[:24] + downgrade_sentinel(message.version))
        if not isinstance(message, m.ClientHello):
            return message
        if TLS13 in message.versions:
            message = message.without("supported_versions", "pre_shared_key", "early_data")
        suites = (suite for suite in message.cipher_suites if suite != FALLBACK_SCSV)
        return message.replace(cipher_suites=(*suites, FALLBACK_SCSV))


class Cert(Fault):
    """The certificate is minted with its defect, so this only reports that it was sent."""

    syntax, usual_subject = "cert:KIND", "Certificate"
    unapplied = "no certificate was sent"
    defect: str

    @property
    def has_right_answer(self) -> bool:
        return self.defect != "sha1"

    @property
    def part(self) -> str:
        return FLAWS[self.defect].part

    @property
    def description(self) -> str:
        return FLAWS[self.defect].description

    @property
    def excludes(self) -> object:
        return self.part

    def counts_as_applied(self, out: Outgoing) -> bool:
        if self.defect in ("wrong-curve", "wrong-key-type") and out.conversation.handshake.is_tls13:
            return False  # only an older suite or request asks for a type of key
        if kind_of(out.message) is not m.Certificate:
            return False
        if self.defect.startswith("status-"):
            hello = out.conversation.handshake.client_hello
            return out.side == SERVER and hello.has("status_request")
        other = replace(out, message=self.uncompressed(out.message, _with_other_leaf))
        sent, otherwise = (o.encode(o.after_signing(o.before_signing())) for o in (out, other))
        return sent != otherwise  # or else another fault has left nothing of it


def _with_other_leaf(message: m.Message) -> m.Message:
    match message:
        case m.Certificate(certificate_list=[leaf, *rest]):
            leaf = leaf.replace(cert_data=leaf.cert_data[::-1])
            return message.replace(certificate_list=(leaf, *rest))
    return message


class Corrupt(Fault):
    syntax = "corrupt:MESSAGE"
    unapplied = "no {} with a proof to corrupt was sent"

    def after_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        return self.uncompressed(message, _with_wrong_proof)


def _with_wrong_proof(message: m.Message) -> m.Message:
    match message:
        case m.Finished():
            return m.Finished(flipped(message.verify_data))
        case m.ServerKeyExchange() | m.CertificateVerify() if signature := message.signature:
            # Three quarters in lies a number in every scheme. At the end, Ed448 and ML-DSA have
            # bytes of fixed form, and a parser could refuse the signature without checking it.
            return message.replace(signature=flipped(signature, len(signature) * 3 // 4))
        case m.Certificate(certificate_list=[leaf, *rest]):
            leaf = leaf.replace(cert_data=flipped(leaf.cert_data))  # its issuer's signature
            return message.replace(certificate_list=(leaf, *rest))
        case m.ClientHello() if psks := message.get(ext.OFFERED_PSKS):
            psks = psks.replace(binders=tuple(map(flipped, psks.binders)))
            return message.with_extension(ext.OFFERED_PSKS(psks))
    return message


class PremasterVersion(Edit):
    syntax, usual_subject = "premaster-version:VERSION", "ClientKeyExchange"
    unapplied = "no RSA premaster secret was sent"
    rank = Rank.FIRST
    version: int

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        values = out.values
        if not isinstance(message, m.ClientKeyExchange) or not isinstance(values, NewValues):
            return message
        if not message.encrypted_pre_master_secret:
            return message
        return out.once(self, lambda: values.with_premaster_version(message, self.version))


class Compress(Fault):
    syntax, usual_subject = "compress:ALGORITHM", "Certificate"
    unapplied = "no TLS 1.3 certificate was sent"
    rank = Rank.FIRST
    algorithm: int

    def before_signing(self, out: Outgoing, message: m.Message) -> m.Message:
        if isinstance(message, m.Certificate) and out.conversation.handshake.is_tls13:
            return compression.compress(message, self.algorithm)
        return message


class CallHook(Edit):
    """A function of the user's, which is called once for each message."""

    unapplied = "it changed no message"
    has_right_answer = False
    rank = Rank.LAST
    hook: Hook

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        given, edited = out.once(self, lambda: (message, self._call(message)))
        return edited if message == given else message

    def _call(self, message: m.Message) -> m.Message:
        edited = self.hook(message)
        if not isinstance(edited, m.Message | None):
            raise UsageError(f"{self} returned {edited!r:.40}, not a message or None")
        try:
            (edited or message).encode()
        except (OverflowError, TypeError, AttributeError) as error:
            reason = f"a {message.name} with a field that does not fit its type: {error}"
            raise UsageError(f"{self} returned {reason}") from None
        return edited or message
