"""What happened on one connection, in order. reaction.py reads a verdict from it."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from tlsreplay.sides import Side
from tlsreplay.transport.events import Event, Unread
from tlsreplay.wire import messages as m

# A TLS 1.3 record hides its type, and an alert may be padded. So one that is shorter than a sealed
# Finished is taken for an alert, unless a longer one follows.
_SEALED_FINISHED_BYTES = 4 + 32 + 1 + 16
_ECHO_BYTES = 16  # so much of the peer's data is compared with ours
# How a client takes its leave in SMTP, POP3 and FTP, in IMAP, XMPP, PostgreSQL and LDAP.
_GOODBYE = re.compile(
    rb"QUIT\r?\n|\S+ LOGOUT\r?\n|</stream:stream>|X\0{3}\x04|0\x05\x02\x01.B\0",
    re.IGNORECASE | re.DOTALL,
)


class Kind(Enum):
    # What the double did
    FAULT = auto()  # the message that is sent next has the fault, or comes after it
    WE_SENT = auto()  # the handshake message that is named
    WE_SENT_DATA = auto()
    WE_WAITED = auto()  # for a reply that the peer need not send, and none came
    WE_STALLED = auto()  # the fault has left us nothing more to send
    WE_CLOSED = auto()  # with close_notify
    WE_ABORTED = auto()  # with a fatal alert
    # What the peer did
    MESSAGE = auto()  # the handshake message that is named
    UNREADABLE = auto()  # a record that is no alert, and that we cannot open or decode
    DATA = auto()
    ANSWER = auto()  # data that shows that it has read ours: an echo, or an HTTP response
    HEARTBEAT = auto()  # a response
    CLEARTEXT = auto()  # it spoke its own protocol where TLS was due
    ALERT = auto()  # one that refuses. It has no name if we cannot decrypt it
    CLOSE_NOTIFY = auto()
    END_OF_STREAM = auto()
    KEPT_OPEN = auto()  # it acknowledged the flaw, and a PING well after that
    SILENCE = auto()  # a peer over datagrams neither went on nor sent an alert in time


class Entry(NamedTuple):
    kind: Kind
    name: str = ""


class Timeline:
    """A connection calls the methods of the first group as things happen."""

    def __init__(self, peer: Side, has_faults: bool, entries: Iterable[Entry] = ()) -> None:
        self.peer, self.has_faults = peer, has_faults
        self.entries = list(entries)
        self._our_data = b""  # how the latest of it starts

    # What happens

    def fault_sent(self) -> None:
        """All of the faults have applied, and one has just done so."""
        self._add(Kind.FAULT)

    def sent(self, message: m.Message) -> None:
        if isinstance(message, m.HandshakeMessage):
            self._add(Kind.WE_SENT, message.name)
        elif isinstance(message, m.ApplicationData) and message.data:
            self._our_data = message.data[:_ECHO_BYTES]
            self._add(Kind.WE_SENT_DATA)
        elif isinstance(message, m.Alert) and message.fatal:
            self._add(Kind.WE_ABORTED, message.reason)
        elif isinstance(message, m.Alert) and message.reason == "close_notify":
            self._add(Kind.WE_CLOSED)

    def received(self, event: Event) -> None:
        match event.message:
            case m.Alert() as alert if alert.fatal or alert.reason == "no_renegotiation":
                self._add(Kind.ALERT, alert.reason)
            case m.Alert(reason="close_notify"):
                self._add(Kind.CLOSE_NOTIFY)
            case m.ApplicationData(data=data) if data:
                is_answer = self._our_data and data.startswith((self._our_data, b"HTTP/"))
                self._add(Kind.ANSWER if is_answer else Kind.DATA)
            case m.Heartbeat(is_request=False):
                self._add(Kind.HEARTBEAT)
            case m.HandshakeMessage() as message if not event.is_incidental:
                self._add(Kind.MESSAGE, message.name)
            case _ if event.unread is Unread.CIPHERTEXT and _looks_like_alert(event):
                self._add(Kind.ALERT)
            case _ if event.unread in (Unread.CIPHERTEXT, Unread.MESSAGE):
                self._add(Kind.UNREADABLE)
                # So what looked like an alert was a short message, such as EncryptedExtensions.
                self.entries = [
                    Entry(Kind.UNREADABLE) if entry == Entry(Kind.ALERT) else entry
                    for entry in self.entries
                ]

    def spoke_in_clear(self, text: bytes) -> None:
        """After the plain text that comes before TLS, the peer sent this in place of a hello."""
        self._add(Kind.END_OF_STREAM if _GOODBYE.fullmatch(text) else Kind.CLEARTEXT)

    def waited_in_vain(self) -> None:
        """The state was "waiting briefly", and that time is over."""
        self._add(Kind.WE_WAITED)

    def stalled(self) -> None:
        self._add(Kind.WE_STALLED)

    def stream_ended(self) -> None:
        self._add(Kind.END_OF_STREAM)

    def stayed_silent(self, kept_open: bool) -> None:
        """A peer may refuse by dropping what it was sent (RFC 6347 §4.1.2.7, RFC 9000 §11.1)."""
        if not self.has_ended:
            self.entries += [Entry(Kind.KEPT_OPEN)] * kept_open
            self._add(Kind.SILENCE)

    def _add(self, kind: Kind, name: str = "") -> None:
        if self.entries[-1:] != [entry := Entry(kind, name)]:
            self.entries.append(entry)

    # Facts that do not depend on the order

    def has(self, *kinds: Kind) -> bool:
        return any(entry.kind in kinds for entry in self.entries)

    @property
    def peer_sent_data(self) -> bool:
        return self.has(Kind.DATA, Kind.ANSWER)

    @property
    def has_ended(self) -> bool:
        """Whether the peer has refused or closed, or is taken to have."""
        return self.has(Kind.ALERT, Kind.CLOSE_NOTIFY, Kind.END_OF_STREAM, Kind.SILENCE)

    @property
    def alert(self) -> str | None:
        """The first with which the peer refused, if we could read it."""
        return next((e.name for e in self.entries if e.kind is Kind.ALERT and e.name), None)


def _looks_like_alert(event: Event) -> bool:
    """Of a record that could not be decrypted."""
    record = event.fragments[0].record.plain
    if record.content_type == m.ApplicationData.content_type:
        return len(record.data) < _SEALED_FINISHED_BYTES
    return record.content_type == m.Alert.content_type
