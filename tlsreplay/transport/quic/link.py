"""QUIC for a live endpoint: keys by level, ACKs, retransmission, key update and closing.

Both sides' datagrams go through the reader of `verify`, so the peer is held to the same rules.
There is no congestion control and no migration.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf

from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys import psk
from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.cipher import suites_to_try
from tlsreplay.transport.datagrams import Datagram
from tlsreplay.transport.events import Event, Fragment, Unread, deliver
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.quic import frames, framing, http3
from tlsreplay.transport.quic.acks import Acks
from tlsreplay.transport.quic.exchange import Exchange
from tlsreplay.transport.quic.messages import ClearPacket, ConnectionClose, OpenedPacket
from tlsreplay.transport.quic.packets import (
    SMALLEST_DATAGRAM,
    Kind,
    packets_in,
    version_negotiation,
)
from tlsreplay.transport.quic.probe import Probe
from tlsreplay.transport.quic.protection import PacketKeys, initial_keys
from tlsreplay.transport.quic.reader import QuicReader
from tlsreplay.transport.quic.rules import ANY_EARLY_DATA
from tlsreplay.transport.quic.start import Start
from tlsreplay.transport.quic.timing import AMPLIFICATION
from tlsreplay.transport.quic.writer import SHORT_PACKET_BYTES, PacketWriter, Payload
from tlsreplay.transport.recognition import may_open_quic, starts_as_quic
from tlsreplay.transport.sealable import Sealable
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import Context, Node, Reader
from tlsreplay.wire.registry import ALERT, ALERTS, APPLICATION_DATA, HANDSHAKE

_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 1.0, 60.0  # it doubles with each retransmission
# A close can keep an application from reading what has come, so a server lets the client go first.
_GRACE = 0.5
_CLOSE = m.Alert.named("close_notify")
_SPACES = Kind.INITIAL, Kind.HANDSHAKE, Kind.ONE_RTT
_WITHOUT_NUMBER = Kind.RETRY, Kind.VERSION_NEGOTIATION


class QuicLink(Link):
    def __init__(self, conversation: Conversation, side: Side, settings: LinkSettings) -> None:
        super().__init__(conversation, side, settings)
        self._peer, self._start = peer_of(side), Start(side, settings)
        self._path = self._start.path
        self._reader = QuicReader(conversation, own=side)
        self._writer = PacketWriter(side, self._path, settings.mtu, self._keys_for)
        self._acks, self._exchange, self._probe = Acks(), Exchange(side), Probe(self._writer)
        self._keys: dict[Kind, PacketKeys] = {}
        self._offsets: Counter[Kind] = Counter()  # of our CRYPTO data
        self._bytes = dict.fromkeys(SIDES, 0)
        self._unnumbered: list[bytes] = []  # datagrams to send as they are
        self._early: list[Event] = []  # 0-RTT packets, until we have decided on them
        self._sequence = 0  # of the peer's connection id that we use
        self._has_begun = False  # the reader knows which attempt counts
        self._is_confirmed = self._is_closing = self._is_over = self._is_idle = False
        self._error: int | None = None  # of QUIC's own, for our next fatal alert
        self._timeout = _FIRST_TIMEOUT
        self._timer_start: float | None = None  # None until the next call of `to_send`

    # What comes in

    @staticmethod
    def attempt_in(datagram: bytes) -> bytes | None:
        if not starts_as_quic(datagram):
            return b"" if may_open_quic(datagram) else None
        packet = next(packets_in(Datagram(CLIENT, datagram, 0)))
        return packet.source if packet.kind in (Kind.INITIAL, Kind.OTHER_VERSION) else None

    def receive(self, data: bytes, now: float) -> Iterator[Event]:
        h = self.conversation.first
        if h.get(SERVER, m.EncryptedExtensions):
            early, self._early = self._early, []
            for event in early if h.early_data_accepted else ():
                yield from self._frames(event)
        if data and not self._is_over:
            yield from self._datagram(self._counted(self._peer, data))
        if self._is_done and (self.side == CLIENT or self._is_idle):
            self._close(None)
            yield self._peer_closes(())  # it has acknowledged all, and objected to nothing

    def _counted(self, sender: Side, data: bytes) -> Datagram:
        self._bytes[sender] += len(data)
        return Datagram(sender, data, self._bytes[sender] - len(data))

    def _datagram(self, datagram: Datagram) -> Iterator[Event]:
        packet, start = next(packets_in(datagram)), self._start
        if self.side == SERVER and not self._has_begun:
            if problem := start.consider(packet):
                yield self._reader.discarded(packet, problem)
                return
            self._begin()
        elif packet.kind in _WITHOUT_NUMBER and SERVER not in self._reader.connection.first:
            if problem := start.follow(packet):
                yield self._reader.discarded(packet, problem)
            else:
                self._has_begun = False
                self._writer.send_again(list(self._writer.in_flight))
            return
        for event in self._reader.feed(datagram):
            if event.sender == self._peer:
                yield from self._event(event)

    def _begin(self) -> None:
        self._has_begun = True
        self._reader.look_ahead(self._start.datagrams)
        self._reader.connection.version = self._path.version

    def _event(self, event: Event) -> Iterator[Event]:
        message, h = event.message, self.conversation.first
        if self._is_over:
            return
        if event.unread is Unread.CIPHERTEXT:
            yield from self._reader.as_dropped(event)
        elif isinstance(message, ConnectionClose) and message.fatal:
            self._is_over = True
            self.conversation.accept(self._peer, message, b"")
            yield event
        elif isinstance(message, ConnectionClose) or event.name == "Stateless Reset":
            self._is_over = True
            yield self._peer_closes(event.fragments)
        elif not isinstance(message, OpenedPacket):
            yield event._replace(is_incidental=isinstance(message, ClearPacket))
        elif self._reader.connection.attempts.is_abandoned(message.packet):
            return
        elif message.packet.kind is Kind.ZERO_RTT and not h.early_data_accepted:
            self._early += [event] * (not h.get(SERVER, m.EncryptedExtensions))
        else:
            yield from self._frames(event)

    def _peer_closes(self, fragments: tuple[Fragment, ...]) -> Event:
        problems = self.conversation.accept(self._peer, _CLOSE, b"")
        return Event(self._peer, _CLOSE, fragments, problems)

    def _frames(self, event: Event) -> Iterator[Event]:
        yield event
        message = event.message
        assert isinstance(message, OpenedPacket)
        packet, record, found = message.packet, event.fragments[0].record, message.frames()
        if any(problem.is_violation for problem in event.problems):
            return
        self._acks.add(packet.kind, message.opened.number, frames.elicit_ack(found))
        if packet.kind is Kind.INITIAL and not self._sequence:
            self._path.destination = self._reader.connection.first[self._peer].source
        elif packet.kind is Kind.HANDSHAKE and self.side == SERVER:
            self._writer.discard(Kind.INITIAL)
        if challenges := [frame for frame in found if frame.name == "PATH_CHALLENGE"]:
            size = SMALLEST_DATAGRAM - SHORT_PACKET_BYTES - len(self._path.destination)
            responses = b"".join(map(frames.path_response, challenges)).ljust(size, b"\0")
            self._writer.queue.append(Payload(Kind.ONE_RTT, responses, is_reliable=False))
        for frame in found:
            if frame.name != "STREAM":
                self._control(packet.kind, frame, record.plain.data)
                continue
            self._exchange.is_http3 = http3.is_http3(self.conversation.first.alpn)
            values = frames.values(frame)
            place = Fragment(record, frame.end - len(values["stream_data"]), frame.end)
            if data := self._exchange.receive(values, place):
                sender, epoch = self._peer, record.epoch
                yield deliver(
                    self.conversation, sender, APPLICATION_DATA, data, epoch, None, (place,)
                )

    def _control(self, kind: Kind, frame: Node, packet: bytes) -> None:
        writer, ids = self._writer, self._reader.connection.ids.of[self._peer]
        if frame.name == "ACK" and writer.acknowledge(kind, frames.acknowledged(frame, packet)):
            self._timer_start, self._timeout = None, _FIRST_TIMEOUT
        elif frame.name == "HANDSHAKE_DONE":
            self._is_confirmed = True
            writer.discard(Kind.HANDSHAKE)
        elif frame.name == "NEW_CONNECTION_ID" and self._sequence < ids.retire_prior_to:
            old = range(self._sequence, ids.retire_prior_to)[: len(ids.by_sequence)]
            self._sequence = min(n for n in ids.by_sequence if n >= ids.retire_prior_to)
            self._path.destination = ids.by_sequence[self._sequence][0]
            writer.queue += (Payload(Kind.ONE_RTT, frames.retire(number)) for number in old)

    # What goes out

    def completed(self, message: m.Message) -> m.Message:
        if isinstance(message, m.ClientHello | m.EncryptedExtensions):
            message = message.without("post_handshake_auth", "record_size_limit")
            return message.with_extension(ext.QUIC_PARAMETERS(self._start.parameters()))
        if isinstance(message, m.NewSessionTicket) and message.has("early_data"):
            return message.with_extension(ext.MAX_EARLY_DATA(ANY_EARLY_DATA))
        return message

    def alert_for(self, name: str) -> m.Alert:
        if name in ALERTS.codes:
            return m.Alert.named(name)
        self._error = frames.ERRORS[name]
        return m.Alert.named("internal_error")

    def can_seal(self, keys: TrafficKeys) -> bool:
        if secret := keys.secret.known:
            keys.secret.tried(secret)
        return secret is not None

    def _keys_for(self, kind: Kind) -> PacketKeys | None:
        version, first_id = self._path.version, self._start.initial_id
        if kind is Kind.INITIAL:
            return None if first_id is None else initial_keys(version, first_id, self.side)
        keys = self._reader.connection.crypto.keys.get((self.side, kind))
        if kind not in self._keys and keys and (secret := keys.secret.known):
            suite, step = suites_to_try(keys, secret)[0], keys.secret.step(secret.value)
            self._keys[kind] = PacketKeys(version, suite, step, self.side)
        return self._keys.get(kind)

    def send(self, message: Sealable) -> bytes:
        kind, writer = framing.kind_for(message), self._writer
        self._catch_up()
        is_reliable = message.content_type in (HANDSHAKE, APPLICATION_DATA)
        self._probe.sent(kind if is_reliable and message.kind is not m.Retry else None)
        for listed in filter(None, (each.listed_versions() for each in message.packets)):
            first = self._reader.connection.first.get(CLIENT)
            self._unnumbered += [version_negotiation(first, listed)] if first else []
        if message.kind is m.Retry:
            packet = self._start.retry_packet(m.Retry.read(Reader(message.data), Context()))
            for transform in message.packets:
                packet = transform.sealed(packet)
            self._unnumbered += framing.through_networks([packet], message)
        elif message.content_type is None:
            self._unnumbered.append(message.data)
        elif message.content_type == HANDSHAKE:
            writer.queue += framing.crypto_payloads(message, self._offsets[kind], writer.room(kind))
            self._offsets[kind] += len(message.data + message.next_byte)
        elif message.content_type == APPLICATION_DATA:
            *before, template = framing.payloads(message, [], writer.room(kind))
            writer.queue += before
            self._send_data(message.data, template)
        elif message.content_type == ALERT and message.data == _CLOSE.encode():
            self._is_closing = True
        elif message.content_type == ALERT and message.data:
            self._close(self._error or frames.CRYPTO_ERROR + message.data[-1])
        return message.data

    def _send_data(self, data: bytes, template: Payload) -> None:
        h = self.conversation.first
        protocol = h.alpn
        if template.kind is Kind.ZERO_RTT:
            session = psk.session_of(h, self.conversation.keys, 0)
            protocol = session.alpn if session else None
        self._exchange.is_http3 = http3.is_http3(protocol)
        hello = h.get(CLIENT, m.ClientHello)
        self._exchange.send(data, template, (hello and hello.server_name) or b"localhost")

    def _close(self, error: int | None) -> None:
        """An error goes out at each level that the peer may be at (RFC 9000 §10.2.3)."""
        writer, is_over, self._is_over = self._writer, self._is_over, True
        if is_over:
            return
        if error is None and self._exchange.is_http3:
            frame = frames.application_close(http3.NO_ERROR)
        else:
            frame = frames.close(error or 0)
        kinds = _SPACES if error else _SPACES[-1:]
        usable = (kind for kind in kinds if kind not in writer.discarded)
        writer.queue += (Payload(kind, frame, is_reliable=False) for kind in usable)

    def rehearse(self, messages: Iterable[Sealable]) -> list[bytes]:
        return framing.rehearsal(messages, self._writer.room(Kind.HANDSHAKE))

    def owed(self) -> Iterator[m.Retry]:
        if self._start.owes_retry and not self.is_stopped:
            yield self._start.retry()

    @property
    def blocked_on(self) -> str | None:
        return "an ACK" if self._is_closing and not self._is_over else None

    @property
    def is_over(self) -> bool:
        return self._is_over

    def expect_flaw(self) -> None:
        self._probe.expect_flaw()

    @property
    def has_outlived_flaw(self) -> bool:
        return self._probe.is_answered and not self._exchange.unsent

    @property
    def _is_done(self) -> bool:
        """Whether we mean to close, and the peer has all that we have sent."""
        is_left = self._exchange.unsent or self._writer.unacknowledged
        return self._is_closing and not self._is_over and not is_left

    def _catch_up(self) -> None:
        """With what the handshake has come to since the last call."""
        h, writer = self.conversation.first, self._writer
        self._reader.connection.catch_up()
        if self.side == SERVER and h.is_complete and not self._is_confirmed and not self.is_stopped:
            self._is_confirmed = True
            writer.queue += self._acks.take({Kind.HANDSHAKE})
            writer.queue.append(Payload(Kind.ONE_RTT, frames.HANDSHAKE_DONE))
            writer.discard(Kind.HANDSHAKE)
        answer = h.retry or h.get(SERVER, m.EncryptedExtensions)
        is_decided = h.has_finished(CLIENT) if h.early_data_accepted else answer
        if self.side == CLIENT and is_decided and Kind.ZERO_RTT not in writer.discarded:
            writer.end_early_data(h.early_data_accepted)
            self._exchange = self._exchange if h.early_data_accepted else Exchange(CLIENT)

    def _has_keys_for_data(self) -> bool:
        """Follows the peer's key update, and makes ours as soon as that is allowed."""
        state, path = self._reader.connection, self._path
        path.generation = max(path.generation, state.space(self._peer, Kind.ONE_RTT).generation)
        if not self.settings.updates_keys or path.generation or not self._keys_for(Kind.ONE_RTT):
            return True
        # A server waits for its client to have confirmed the handshake too.
        if self._is_confirmed and (self.side == CLIENT or not self._writer.unacknowledged):
            path.generation = 1
        return bool(path.generation)

    def to_send(self, now: float) -> list[bytes]:
        writer, start = self._writer, self._start
        self._catch_up()
        may_send_data = self._has_keys_for_data()
        if not self._is_over:
            self._exchange.end_answer(even_if_open=self._is_closing)
            if may_send_data:
                self._exchange.write(writer, self._reader.connection)
        if not (self._is_over or self.is_stopped):
            usable = {kind for kind in _SPACES if self._keys_for(kind)} - writer.discarded
            writer.queue.extendleft(reversed(list(self._acks.take(usable))))
        unnumbered, self._unnumbered, start.negotiations = (
            self._unnumbered + start.negotiations,
            [],
            [],
        )
        was_idle = not writer.in_flight
        sent, arriving = writer.take(self._budget)
        datagrams = [self._counted(self.side, data) for data in (*unnumbered, *sent) if data]
        if not self._has_begun and datagrams:
            start.datagrams += datagrams[:1]
            if self.side == CLIENT:
                self._begin()
        for datagram in datagrams if self._has_begun else ():
            list(self._reader.feed(datagram))
        if self.side == CLIENT and writer.numbers[Kind.HANDSHAKE]:
            writer.discard(Kind.INITIAL)
        if self._timer_start is None or (was_idle and writer.in_flight):
            self._timer_start = now
        return [*filter(None, unnumbered), *arriving]

    @property
    def _budget(self) -> float:
        """RFC 9000 §8.1."""
        state = self._reader.connection
        if (
            self.side == CLIENT
            or self._start.has_retry
            or state.space(CLIENT, Kind.HANDSHAKE).opened
        ):
            return inf
        return AMPLIFICATION * self._bytes[CLIENT] - self._bytes[SERVER]

    # Time

    def next_timeout(self) -> float | None:
        if self._timer_start is None or self._is_over or self.is_stopped:
            return None
        if self._is_done:
            return self._timer_start + _GRACE * (self.side == SERVER)
        # A client goes on probing, since the server may have sent all that it is allowed to.
        is_unanswered = self.side == CLIENT and not self.conversation.first.has_finished(SERVER)
        is_due = self._writer.in_flight or is_unanswered or self._probe.is_due
        return self._timer_start + self._timeout if is_due else None

    def on_timeout(self, now: float) -> None:
        writer = self._writer
        self._timer_start, self._timeout = now, min(2 * self._timeout, _LONGEST_TIMEOUT)
        self._is_idle = self._is_done
        lost = list(writer.in_flight)
        writer.send_again(lost)
        if self._probe.is_due and not self._is_idle:
            self._probe.send(next(kind for kind in _SPACES if kind not in writer.discarded))
        elif not (lost or self._is_idle):
            kind = Kind.HANDSHAKE if self._keys_for(Kind.HANDSHAKE) else Kind.INITIAL
            writer.queue.append(Payload(kind, frames.PING))
