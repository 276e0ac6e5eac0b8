"""The verdict on one transcript."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from tlsreplay.analysis import closing, ech, verdict
from tlsreplay.analysis.policy import DEFAULT, Policy, make_policy
from tlsreplay.analysis.reading import Entry, read, stream_data, transport_of, with_inner_hellos
from tlsreplay.analysis.verdict import Finding, Outcome
from tlsreplay.arguments import listed
from tlsreplay.errors import FormatError, UsageError
from tlsreplay.formats.keylog import KeyLogEntry, load_keylog
from tlsreplay.formats.store import KEYLOG_SUFFIX
from tlsreplay.formats.text import StrPath
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.gorandom import SeededRandom, ZeroRandom
from tlsreplay.keyring.keyring import Keyring, Session, Source
from tlsreplay.keyring.sources import KeyLog, Sessions
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import CIPHER_SUITES, VERSIONS

Status = Literal["verified", "partial", "failed", "unreadable"]


class Report(NamedTuple):
    """What `verify` found. Read it by name: later releases may add fields."""

    path: str | None
    status: Status
    outcome: Outcome
    findings: tuple[Finding, ...]
    version: str | None = None
    cipher_suite: str | None = None
    signatures: int = 0
    finished: int = 0
    application_bytes: Mapping[Side, int] = dict.fromkeys(SIDES, 0)
    alert: tuple[Side, str] | None = None  # the first fatal alert, and who sent it
    messages: tuple[Entry, ...] = ()
    transport: str | None = None  # tls, dtls or quic; None if the file is unreadable

    def data(self, sender: Side) -> bytes:
        """The application data that one side sent, as far as it opened.

        In QUIC it is that of the bidirectional streams, one after another.
        """
        streams = stream_data(self.messages, sender).items()
        if parts := [data for number, data in streams if not number & 2]:
            return b"".join(parts)
        messages = (entry.message for entry in self.messages if entry.sender == sender)
        return b"".join(sent.data for sent in messages if isinstance(sent, m.ApplicationData))

    def __repr__(self) -> str:
        return f"<Report: {self.status}, {self.outcome}, findings {list(self.findings)}>"


class Analysis(NamedTuple):
    """A report, with what the other commands build on."""

    transcript: Transcript
    conversation: Conversation
    report: Report

    @property
    def keylog(self) -> list[KeyLogEntry]:
        """This connection's secrets, recovered ones too, but none that its records contradict."""
        return self.conversation.standard_keylog(contradicted=False)

    def require_transport(self, names: Container[str], action: str) -> None:
        """Raises UsageError unless its transport is one of these."""
        if (name := self.conversation.first.transport.name) not in names:
            path = self.transcript.path or "the transcript"
            raise UsageError(f"{path} is {name.upper()}, which tlsreplay cannot {action}")


def make_keyring(
    keys: Iterable[StrPath] = (),
    keylogs: Iterable[StrPath] = (),
    psks: Mapping[str, bytes] | None = None,
    warn: Callable[[str], None] = lambda warning: None,
) -> Keyring:
    """The secrets that the options name, and those of Go's tests. `warn` hears of bad lines."""
    sources: list[Source] = []
    try:
        for log in map(load_keylog, keylogs):
            sources.append(KeyLog(log.entries))
            for warning in log.warnings:
                warn(warning)
        for path in keys:
            from tlsreplay.keyring.keyfiles import read_keys  # slow to import

            sources.append(read_keys(path))
    except FormatError as error:
        raise UsageError(str(error)) from None
    sources.append(Sessions(Session(name.encode(), key) for name, key in (psks or {}).items()))
    return Keyring(*sources, ZeroRandom(), SeededRandom())


def analyse(
    transcript: Transcript, keyring: Source | None = None, policy: Policy = DEFAULT
) -> Analysis:
    is_file = transcript.path and os.path.isfile(transcript.path)
    name = os.path.basename(f"{transcript.path}{KEYLOG_SUFFIX}") if is_file else None
    beside = KeyLog(transcript.keylog, own=True, name=name)
    conversation = Conversation(
        Keyring(beside, keyring or make_keyring()), transport_of(transcript)
    )
    entries, unfinished = read(transcript, conversation)
    if not entries and not unfinished:
        return Analysis(
            transcript, conversation, unreadable(FormatError("it is empty", transcript.path))
        )
    closing.mark_plain_text(transcript, entries, unfinished)
    ech.attach_inner_hellos(conversation, entries)
    findings = verdict.findings(conversation, with_inner_hellos(entries), unfinished, policy)
    findings += (Finding("note", line, None, text) for line, text in transcript.notes)
    findings += _about_keylog(transcript, conversation, findings)
    findings.sort(key=lambda found: ("error", "unchecked", "note").index(found.level))
    levels = {found.level for found in findings}
    sizes = dict.fromkeys(SIDES, 0)
    for entry in entries:
        if isinstance(message := entry.message, m.ApplicationData):
            sizes[entry.sender] += len(message.data)
    h = conversation.first
    if h.transport.name == "quic":
        sizes = {side: sum(map(len, stream_data(entries, side).values())) for side in SIDES}
    hello = h.get(SERVER, m.ServerHello) or h.retry
    alert = verdict.fatal_alert(entries)
    report = Report(
        transcript.path,
        "failed" if "error" in levels else "partial" if "unchecked" in levels else "verified",
        verdict.outcome(conversation, entries),
        tuple(findings),
        VERSIONS.name(h.version) if hello else _version_of_refusal(h, entries),
        CIPHER_SUITES.name(hello.cipher_suite) if hello else None,
        conversation.checked["signatures"],
        conversation.checked["finished"],
        sizes,
        alert and (alert[0], alert[1].reason),
        (*entries, *unfinished),
        h.transport.name,
    )
    return Analysis(transcript, conversation, report)


def _version_of_refusal(h: Handshake, entries: list[Entry]) -> str | None:
    """The version, where it shows with no ServerHello.

    QUIC has only one. In DTLS it is the client's latest, if the server's alert has that version.
    """
    if h.transport.name == "quic" and h.messages:
        return "TLSv1.3"
    if not h.is_dtls or not h.messages:
        return None
    alerts = (e for e in entries if e.sender == SERVER and isinstance(e.message, m.Alert))
    versions = {entry.event.fragments[0].record.plain.version for entry in alerts}
    latest = max(h.client_hello.versions, default=0)
    return VERSIONS.name(latest) if versions == {latest} else None


def _about_keylog(
    transcript: Transcript, conversation: Conversation, findings: list[Finding]
) -> list[Finding]:
    hello = conversation.first.get(CLIENT, m.ClientHello)
    if not (hello and transcript.keylog and any(found.level == "unchecked" for found in findings)):
        return []
    if conversation.standard_keylog() or any(
        e.client_random == hello.random for e in transcript.keylog
    ):
        return []
    text = f"the key log beside the file has no line for the client random {hello.random.hex()}"
    return [Finding("note", None, None, text)]


def unreadable(error: FormatError | OSError, path: str | None = None) -> Report:
    if isinstance(error, OSError):
        error = FormatError(f"cannot be read: {error.strerror}", error.filename)
    path = path or error.path
    if error.path == path:
        found = Finding("error", error.line, None, error.reason)
    else:  # the fault is in the key log beside it
        found = Finding("error", None, None, str(error))
    return Report(path, "unreadable", "unknown", (found,))


def verify(
    transcript: Transcript,
    *,
    keys: StrPath | Iterable[StrPath] = (),
    keylogs: StrPath | Iterable[StrPath] = (),
    psks: Mapping[str, bytes] | None = None,
    issuers: Transcript | Iterable[Transcript] = (),
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    trust: StrPath | None = None,
    at: datetime | str | None = None,
) -> Report:
    """Decrypt a transcript and check every MAC, signature, Finished and rule.

    `keys`, `keylogs` and `psks` are the command's --key, --keylog and --psk. `issuers` are the
    transcripts, oldest first, whose sessions this one may resume. The last four are the options
    of the same names.
    """
    if not isinstance(transcript, Transcript):
        raise TypeError("verify takes a Transcript, such as tlsreplay.load(path)")
    sessions = Sessions()
    warnings: list[str] = []
    keyring = Keyring(make_keyring(listed(keys), listed(keylogs), psks, warnings.append), sessions)
    for issuer in listed(issuers):
        sessions.add(analyse(issuer, keyring).conversation.sessions())
    report = analyse(transcript, keyring, make_policy(strict, listed(ignore), trust, at)).report
    notes = (Finding("note", None, None, warning) for warning in warnings)
    return report._replace(findings=(*report.findings, *notes))
