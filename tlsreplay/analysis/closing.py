"""What follows the end of TLS. Some protocols, such as FTP, go on in plain text (RFC 8446 §6.1)."""

from tlsreplay.analysis.reading import PLAIN_TEXT, Entry, plain_text_event
from tlsreplay.formats.transcript import Transcript
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.protocol.problems import note, unchecked
from tlsreplay.sides import SIDES, Side
from tlsreplay.transport.events import Unread
from tlsreplay.transport.stream import prelude
from tlsreplay.wire import messages as m

_ANOTHER_CONNECTION = unchecked("is followed by another TLS connection, which is not checked")


def mark_plain_text(transcript: Transcript, entries: list[Entry], unfinished: list[Entry]) -> None:
    """Bytes that are no record break no rule once both sides have sent close_notify."""
    rest = [entry for entry in (*entries, *unfinished) if _is_no_record(entry)]
    if not rest:
        return
    last = [_last_record(side, entries) for side in SIDES]
    if not all(entry and (_closes(entry) or _may_close(entry)) for entry in last):
        return
    if all(entry and _closes(entry) for entry in last):
        problem = note("follows both close_notify alerts, so it is not TLS and is not checked")
    else:
        problem = unchecked("is not TLS, which is right if both sides' last records are alerts")
    for entry in rest:
        start = entry.event.stream_offset(0)
        text = transcript.stream(entry.sender)[start:]
        event = plain_text_event(entry.sender, text, start)
        found = problem if prelude.find_hello(text) is None else _ANOTHER_CONNECTION
        entry.event = event._replace(
            message=m.Unreadable(text), problems=[found], unread=Unread.RECORD, subject=PLAIN_TEXT
        )
        if entry in unfinished:
            entry.is_cut = False
            unfinished.remove(entry)
            entries.append(entry)


def _is_no_record(entry: Entry) -> bool:
    is_raw = entry.event.unread is Unread.RECORD and not entry.is_protected
    if not is_raw or entry.event.fragments[0].record.plain.content_type:
        return False
    return not prelude.starts_as_tls(entry.message.encode())


def _last_record(side: Side, entries: list[Entry]) -> Entry | None:
    return next((e for e in reversed(entries) if e.sender == side and not _is_no_record(e)), None)


def _closes(entry: Entry) -> bool:
    return isinstance(entry.message, m.Alert) and entry.message.reason == "close_notify"


def _may_close(entry: Entry) -> bool:
    """TLS 1.3 hides a record's type, and its padding may hide its size."""
    hides_type = entry.is_undecrypted and entry.epoch is not Epoch.ENCRYPTED
    return hides_type or entry.is_undecrypted_alert
