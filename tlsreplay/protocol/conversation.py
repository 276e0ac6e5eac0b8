"""The rules of TLS, once. A Conversation does not know which side it is on, or whether on any.

Every message of either side goes through `accept`: order, negotiation, proof, hash, keys.
A broken rule is reported and never raised, and the conversation goes on as the sender meant it,
so that a refusal can still be read and a faulty message still be sent.
"""

from collections import Counter
from collections.abc import Iterable

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.keyring.keyring import Session, Source
from tlsreplay.protocol import hellos, order, support
from tlsreplay.protocol.keys import logged, psk
from tlsreplay.protocol.keys.schedule import Keys, Schedule
from tlsreplay.protocol.keys.secrets import Epoch, KnownSecrets, TrafficKeys
from tlsreplay.protocol.keys.tls12 import Tls12Schedule
from tlsreplay.protocol.keys.tls13 import Tls13Schedule
from tlsreplay.protocol.problems import Problem, Problems, broken, unchecked
from tlsreplay.protocol.rules import certificates, checks, ech, permitted, proofs, traffic
from tlsreplay.protocol.rules.catalogue import RULES
from tlsreplay.protocol.state import TLS, Handshake, Transport
from tlsreplay.protocol.transcript_hash import Hashed, form_of
from tlsreplay.sides import CLIENT, SERVER, Side, peer_of
from tlsreplay.wire import compression
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import TLS13


class Conversation:
    def __init__(
        self, keyring: Source, transport: Transport = TLS, known: KnownSecrets | None = None
    ) -> None:
        self.keys = Keys(keyring, known or {})
        self.handshake = Handshake(transport)  # the latest one
        self.schedule = Schedule(self.handshake, self.keys)
        self.cursor = order.Cursor(order.HELLO, self.handshake)
        self.earlier: list[Schedule] = []  # of the handshakes before a renegotiation
        self.checked: Counter[str] = Counter()
        self.ended: dict[Side, m.Alert] = {}  # each side's close_notify or fatal alert
        self.abandoned: Problem | None = None  # why the handshake cannot be followed any further
        self.unsupported = False  # it uses something that we cannot compute
        # The first of each kind that came before a version was chosen, and is legal only in some.
        self._undecided: dict[type[m.Message], m.Message] = {}
        # Post-handshake authentication: the requests that are not yet answered.
        self.requests: dict[bytes | None, m.CertificateRequest] = {}
        self._later_handshakes = 0
        self._has_begun = False
        self._reported = 0  # how many earlier handshakes take_new_sessions has seen whole

    @property
    def first(self) -> Handshake:
        return self.earlier[0].h if self.earlier else self.handshake

    @property
    def between_handshakes(self) -> bool:
        """Whether no handshake is under way."""
        return self.cursor.due is None

    def sending_keys(self, sender: Side, message: m.Message) -> TrafficKeys | None:
        """The keys under which a message would now be sent; None for in the clear."""
        if isinstance(message, m.ChangeCipherSpec) and self.handshake.is_tls13:
            return None
        early = self.keys.early if sender == CLIENT else None
        if early and isinstance(message, m.ApplicationData | m.EndOfEarlyData):
            return early
        return self.keys.current.get(sender)

    def sessions(self) -> list[Session]:
        return [session for s in (*self.earlier, self.schedule) for session in s.issued()]

    def take_new_sessions(self) -> list[Session]:
        """The sessions issued since the last call. Some may have been returned before."""
        schedules = [*self.earlier[self._reported :], self.schedule]
        self._reported = len(self.earlier)
        if self.first.is_ech_rejected:
            return []  # RFC 9849 §6.1.7
        return [session for schedule in schedules for session in schedule.newly_issued()]

    def known_secrets(self) -> KnownSecrets:
        return {key: s.known for key, s in self.keys.secrets.items() if s.known}

    def keylog(self) -> list[KeyLogEntry]:
        """All that is worth saving of a conversation that we took part in."""
        return [*self.standard_keylog(), *self.keys.exchanged]

    def standard_keylog(self, contradicted: bool = True) -> list[KeyLogEntry]:
        """The known secrets; if asked, without those that were tried and opened no record."""
        return logged.standard_entries(self.first, self.keys, contradicted)

    def admits(self, sender: Side, kind: type[m.Message]) -> bool:
        """Whether such a message would be in order now."""
        if rule := self._unordered(kind).get(kind):
            return rule(self.handshake, sender)
        return self._starts_another_handshake(sender, kind) or self.cursor.admits(sender, kind)

    def prepare(self, sender: Side, message: m.Message) -> None:
        """Start the later handshake that a message will open, so that it can be filled in."""
        opens = isinstance(message, m.ClientHello | m.Certificate)
        if opens and self._starts_another_handshake(sender, type(message)):
            self._start_another_handshake(message)

    def accept(
        self,
        sender: Side,
        message: m.Message,
        hashed: Hashed,
        epoch: Epoch | None = None,
        found: Iterable[Problem] = (),
    ) -> list[Problem]:
        """Take the next message, the bytes that stand for it in the hash, and its keys' epoch.

        Returns its problems, beginning with those that decoding has `found`.
        """
        problems = [ech.for_outer_hello(problem, message) for problem in found] if found else []
        if not self._has_begun:
            problems += self._at_start(message)
        if sender in self.ended:
            problems.append(self._after_end(sender, message))
        early = epoch is Epoch.EARLY
        if isinstance(message, m.Alert):
            problems += checks.of(self.handshake, sender, message)
            self._alert(sender, message)
        elif self.abandoned:
            problems.append(self.abandoned)
        elif early and isinstance(message, m.ApplicationData):
            problems += self._early_data(message)
        else:
            try:
                for problem in self._accept(sender, message, hashed):
                    problems.append(problem)  # one by one, to keep those before an exception
            except Unsupported as reason:
                self._give_up(str(reason))
            self.handshake.traffic.add(sender, message)
            has_wrong_keys = early != isinstance(message, m.EndOfEarlyData)
            if has_wrong_keys and not any(p.rule is RULES["message-order"] for p in problems):
                text = f"is {'' if early else 'not '}under the early data keys"
                problems.append(broken("early-data-keys", None, text))
            unsupported = self.abandoned
            if isinstance(message, m.ServerHello):
                unsupported = unsupported or self.schedule.unsupported_cipher
            # An illegal message is reported as that alone. If the peers go on, the next message
            # reports that the handshake cannot be followed.
            if unsupported and not any(problem.is_violation for problem in problems):
                self.unsupported = True
                problems.append(unsupported)
        return problems

    def final_problems(self) -> list[Problem]:
        """What only the end of the conversation shows."""
        is_aborted = any(alert.fatal for alert in self.ended.values())
        unheeded = () if is_aborted else traffic.after_warnings(self.handshake)
        return [*traffic.at_end(self.handshake), *unheeded]

    def _early_data(self, message: m.ApplicationData) -> Problems:
        h = self.handshake
        h.traffic.early_records += 1
        h.traffic.early_bytes += len(message.data)
        if session := psk.session_of(h, self.keys, 0):
            yield from traffic.early_data(h, session, message)

    def report_skipped_early_data(self) -> None:
        self.handshake.traffic.early_records += 1

    def accept_malformed(self, sender: Side, hashed: Hashed | None, reason: str) -> Problem:
        """Take a message that does not decode, so that the Finished after it can be checked.

        `hashed` is None unless it is a handshake message.
        """
        h, is_hello = self.handshake, self.cursor.table is order.HELLO
        if self.abandoned:
            return self.abandoned
        self._has_begun = True
        problem = broken("message-decodes", None, reason)
        if hashed:
            raw = form_of(hashed)
            kind, version = m.kind_numbered(raw[0]), int.from_bytes(raw[4:6])
            if kind and not h.undecrypted and not self.admits(sender, kind):
                problem = _misplaced("is not allowed here")  # so its layout may not be known
            h.undecrypted.add(sender)
            if not (h.is_tls13 and sender == SERVER and h.has_finished(SERVER)):
                h.transcript.add(sender, kind.__name__ if kind else "unknown message", hashed)
            if h.is_complete or kind is m.HelloRequest:
                self.report_gap(sender)
            answers_with_draft = is_hello and h.messages and support.is_draft(version)
            if answers_with_draft and version in h.client_hello.versions:
                # The layout of early drafts differs.
                return self._give_up(support.unsupported_version(version))
            if is_hello:
                self.abandoned = unchecked("cannot be checked, because the hellos are malformed")
            elif kind and self.cursor.admits(sender, kind):
                self.cursor.advance(sender, kind)
        return problem

    def report_gap(self, sender: Side) -> None:
        """Some of a sender's bytes were not read, and may have been handshake messages."""
        self.handshake.undecrypted.add(sender)
        self.handshake.transcript.has_gap = self._has_begun = True

    def report_one_direction(self, missing: Side) -> None:
        """Nothing of one side was recorded, so what the other says from here on has no context."""
        self._has_begun = True
        text = f"cannot be checked: the file holds nothing from the {missing}"
        self.abandoned = self.abandoned or unchecked(text)

    def report_key_change(self, sender: Side, keys: TrafficKeys) -> None:
        """A sender has taken up its pending keys without a ChangeCipherSpec."""
        self.keys.current[sender] = keys

    def report_end_of_stream(self, sender: Side) -> None:
        self.ended.setdefault(sender, m.Alert.named("close_notify"))

    def hash_misplaced(self, sender: Side, kind: type[m.Message], hashed: Hashed) -> None:
        """Hash a message that its sender inserts on purpose, with none of its effects."""
        h = self.handshake
        if kind not in self._unordered(kind) and not (h.is_tls13 and h.has_finished(sender)):
            h.transcript.add(sender, kind.__name__, hashed)

    def skip(self, sender: Side, kind: type[m.Message]) -> None:
        """Move past a message that its sender leaves out on purpose, with none of its effects."""
        self.cursor.advance(sender, kind)

    def _give_up(self, reason: str) -> Problem:
        self.unsupported, self.abandoned = True, unchecked(reason)
        return self.abandoned

    def _at_start(self, message: m.Message) -> Problems:
        """Any other message than these is out of order before a ClientHello."""
        self._has_begun = True
        if isinstance(message, m.Alert | m.HelloRequest):
            yield broken("hello-first", None, "comes before any ClientHello")

    def _after_end(self, sender: Side, message: m.Message) -> Problem:
        reason = self.ended[sender].reason
        if isinstance(message, m.Alert):
            return broken("alert-after-close", None, f"another alert after {reason}")
        return broken("message-after-close", None, f"sent after the {sender}'s {reason} alert")

    def _alert(self, sender: Side, alert: m.Alert) -> None:
        if alert.fatal or alert.reason == "close_notify":
            self.ended.setdefault(sender, alert)
        else:
            self.handshake.traffic.warnings[sender] = alert
            self.handshake.traffic.warning_counts[sender] += 1
            if alert.reason != "user_canceled" and not (self.handshake.version or self.earlier):
                self._undecided.setdefault(m.Alert, alert)
        declinable = self.earlier and not self.handshake.version
        if alert.reason == "no_renegotiation" and sender == SERVER and declinable:
            self.schedule = self.earlier.pop()  # the ClientHello is declined (RFC 5246 §7.2.2)
            self.handshake = self.schedule.h
            self.cursor = order.Cursor((), self.handshake)

    def _unordered(self, kind: type[m.Message]) -> order.Unordered:
        h = self.handshake
        # A client that hopes for TLS 1.3 may send its ChangeCipherSpec before any answer.
        hopes = kind is m.ChangeCipherSpec and h.messages and not (h.version or h.previous)
        if h.is_tls13 or (hopes and TLS13 in h.client_hello.versions):
            return order.UNORDERED_TLS13
        return self.schedule.unordered

    def _accept(self, sender: Side, message: m.Message, hashed: Hashed) -> Problems:
        if isinstance(message, m.SSLv2ClientHello):
            message = message.upgraded()
        elif isinstance(message, m.CompressedCertificate) and self.handshake.version:
            requests = self.requests.values()
            yield from certificates.compressed(self.handshake, sender, message, requests)
            try:
                message = compression.decompress(message)
            except DecodeError as error:
                yield broken(
                    "certificate-decompresses", "compressed_certificate_message", error.reason
                )
                later = self._accept(sender, m.Certificate(b"", ()), hashed)  # it holds none
                yield from (p for p in later if p.rule is not RULES["server-certificate-empty"])
                return
            if not all(entry.cert_data for entry in message.certificate_list):
                field, text = "compressed_certificate_message", "holds an empty certificate"
                yield broken("vector-length", field, text)
        kind, h = type(message), self.handshake
        if h.is_tls13 and sender == SERVER and not h.has_finished(SERVER):
            yield from traffic.after_first_server_message(h, message)
        if rule := self._unordered(kind).get(kind):
            yield from self._accept_unordered(sender, message, rule(self.handshake, sender))
            return
        if self._starts_another_handshake(sender, kind):
            if isinstance(message, m.CertificateRequest):
                yield from checks.of(self.handshake, sender, message)
                if (index := h.server_hello.get(ext.SELECTED_PSK)) is not None:
                    yield from traffic.later_request(h, psk.session_of(h, self.keys, index))
                self.requests[message.certificate_request_context] = message
                return
            self._start_another_handshake(message)
        yield from self._in_order(sender, message, hashed)

    def _accept_unordered(self, sender: Side, message: m.Message, admitted: bool) -> Problems:
        h = self.handshake
        may_follow_unread = sender in h.undecrypted or (h.undecrypted and h.has_finished(sender))
        if admitted:
            if not (h.version or h.previous):
                self._undecided.setdefault(type(message), message)
            if (
                sender == CLIENT
                and self.cursor.table is order.CLIENT_AUTHENTICATION
                and self.cursor.due
            ):
                text = f"interrupts an authentication: {self.cursor.due} is due"
                yield broken("authentication-consecutive", None, text)
            yield from checks.of(self.handshake, sender, message)
            yield from self.schedule.after(sender, message)
        elif not may_follow_unread:
            due = self.cursor.due
            early = due and not isinstance(message, m.HelloRequest | m.ChangeCipherSpec)
            yield _misplaced(f"sent too early: {due} is due" if early else "is not allowed here")

    def _starts_another_handshake(self, sender: Side, kind: type[m.Message]) -> bool:
        """Whether a message starts a renegotiation or a post-handshake authentication."""
        h = self.handshake
        if not h.is_tls13:
            return kind is m.ClientHello and sender == CLIENT and self.between_handshakes
        if sender == SERVER:
            return kind is m.CertificateRequest and h.has_finished(SERVER)
        return (
            kind is m.Certificate
            and self.between_handshakes
            and bool(self.requests or h.undecrypted)
        )

    def _start_another_handshake(self, message: m.Message) -> None:
        self._later_handshakes += 1
        if self._later_handshakes > limits.HANDSHAKES:
            raise Unsupported(f"the connection is over the limit of {limits.HANDSHAKES} handshakes")
        h = self.handshake
        if isinstance(message, m.Certificate):  # RFC 8446 §4.4.1 and §4.6.2
            h.transcript.restart_for_authentication()
            h.messages.pop((SERVER, m.CertificateRequest), None)
            context = message.certificate_request_context
            if context in self.requests or (self.requests and SERVER not in h.undecrypted):
                request = self.requests.pop(context, None) or self.requests.popitem()[1]
                h.add(SERVER, request, request.encode())
            self.cursor = order.Cursor(order.CLIENT_AUTHENTICATION, h)
        else:
            self.earlier.append(self.schedule)
            self.handshake = Handshake(h.transport, h)
            self.schedule = Schedule(self.handshake, self.keys)
            self.cursor = order.Cursor(order.HELLO, self.handshake)

    def _in_order(self, sender: Side, message: m.Message, hashed: Hashed) -> Problems:
        h, kind = self.handshake, type(message)
        if kind is m.ChangeCipherSpec:
            hashed = b""
        if self.shows_ticket_resumption(sender, kind):
            h.resumed, self.cursor = True, order.Cursor(order.RESUMED, h)
            hello = h.server_hello
            yield from (problem.about(hello) for problem in permitted.resumed_extensions(hello))
        if not self.cursor.admits(sender, kind):
            yield from self._out_of_order(sender, message)
            has_no_keys = kind is m.ChangeCipherSpec and self.cursor.has_place(
                CLIENT, m.ClientKeyExchange
            )
            if has_no_keys or not (h.messages and self.cursor.advance(sender, kind)):
                # A copy of a proof has been checked already. Anything else has not.
                if h.version and message != h.get(sender, kind):
                    yield from proofs.check(self.schedule, sender, message, self.checked)
                h.transcript.add(sender, message.name, hashed)
                return
        else:
            self.cursor.advance(sender, kind)
        if isinstance(message, m.ClientHello):
            yield from hellos.take_client_hello(h, self.keys, message, hashed)
            return
        if isinstance(message, m.ServerHello):
            yield from hellos.settle_ech(h, self.keys, message)
        yield from checks.of(h, sender, message)
        yield from proofs.check(self.schedule, sender, message, self.checked)
        if isinstance(message, m.ServerHello):
            h.choose(message)
        h.add(sender, message, hashed)
        if isinstance(message, m.ServerHello):
            while self._undecided:
                yield from traffic.before_server_hello(h, self._undecided.popitem()[1])
            self._choose_schedule(message)
        elif isinstance(message, m.HelloVerifyRequest):
            self.cursor = order.Cursor(order.HELLO, h)
        elif sender == CLIENT and kind is not m.ChangeCipherSpec:
            self.keys.early = None
        yield from self.schedule.after(sender, message)

    def shows_ticket_resumption(self, sender: Side, kind: type[m.Message]) -> bool:
        """With no session id to echo, only its next message shows that the server resumes."""
        h = self.handshake
        if self.cursor.table is not order.FULL or self.cursor.position or sender == CLIENT:
            return False
        ticket = h.client_hello.get(ext.SESSION_TICKET)
        skips_ahead = kind in (m.NewSessionTicket, m.ChangeCipherSpec)
        return bool(ticket and skips_ahead and not h.client_hello.session_id)  # RFC 5077 §3.4

    def _out_of_order(self, sender: Side, message: m.Message) -> Problems:
        h, due = self.handshake, self.cursor.due
        if isinstance(message, m.UnknownHandshake) and any(
            extension.form is None for extension in h.server_extensions.all_extensions
        ):
            raise Unsupported(
                f"handshake type {message.msg_type} belongs to an unsupported extension"
            )
        if due and due.sender in h.undecrypted:
            return  # what was due may be in a record that could not be opened
        repeated = h.get(sender, type(message))
        if repeated and not self.cursor.has_place(sender, type(message)):
            text = "is repeated"
        elif due is None:
            text = "is not allowed after the handshake"
        elif h.version and not self.cursor.has_place(sender, type(message)):
            text = f"has no place here: {due} is due"
        elif due.sender == peer_of(sender):
            text = f"is out of turn: {due} is due"
        else:
            text = f"is out of order: {due} is due"
        if self.cursor.table is order.RESUMED and self.cursor.position == 0:
            text += ", because the ServerHello echoes the session id and so resumes"
        yield _misplaced(text)

    def _choose_schedule(self, hello: m.ServerHello) -> None:
        h = self.handshake
        suite = support.required(h, hello)
        if isinstance(hello, m.HelloRetryRequest):
            return
        for side in CLIENT, SERVER:
            h.require_known_certificate_type(side)  # before TLS 1.3, another has another layout
        if not h.is_tls13:
            self.keys.early = None
        self.schedule = (Tls13Schedule if h.is_tls13 else Tls12Schedule)(h, self.keys, suite)
        self.cursor = order.Cursor(self.schedule.table, h)


def _misplaced(text: str) -> Problem:
    return broken("message-order", None, text)
