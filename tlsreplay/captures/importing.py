"""An import: each connection is written as it ends, and named once its secrets are known.

Secrets may stand after the last packet, and the capture may be a pipe. So a connection waits as a
hidden draft, not in memory, until the capture has been read to its end.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tlsreplay.analysis.verify import analyse
from tlsreplay.captures.folder import Folder
from tlsreplay.captures.naming import file_stem, log_stem
from tlsreplay.captures.samples import Claim, Place, Samples
from tlsreplay.captures.search import Found, Remark, Search
from tlsreplay.captures.secrets import KeyLogIndex, is_contested, wrong_lines
from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.formats.store import TOO_LARGE, load, within_limits
from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.keyring.keyring import Keyring, Source
from tlsreplay.keyring.sources import KeyLog, Sessions


class Draft(NamedTuple):
    number: int  # of the connection's first packet or line
    path: str
    stem: str
    found: Found  # without its flows and its sample
    flows: int
    sample: Place | None


class Written(NamedTuple):
    path: str
    found: Found
    flows: int
    secrets: int  # lines of the key log beside it


class Importer:
    """`recovers` says that `keys` holds private keys or PSKs to work secrets out from."""

    def __init__(
        self, source: str, secrets: KeyLogIndex, folder: Folder, keys: Source, recovers: bool
    ) -> None:
        self.source = source
        self.written = self.with_secrets = self.damaged = self.excluded = 0
        self.without_secrets: list[Written] = []  # those that have encrypted records
        self._secrets, self._folder, self._keys, self._recovers = secrets, folder, keys, recovers
        self._drafts: list[Draft] = []
        self._remarks: dict[int, list[Remark]] = {}
        self._samples, self._sessions = Samples(folder), Sessions()

    @property
    def remarks(self) -> list[Remark]:
        return [remark for _, some in sorted(self._remarks.items()) for remark in some]

    def keep(self, number: int, found: Found) -> None:
        """Take a connection from the search."""
        found = _within_limits(number, found)
        if found.ends:
            stem = file_stem(found.server_name, *found.ends, found.is_damaged)
        else:
            stem = log_stem(self.source, found.is_damaged)
        if found.flows and self._folder.excludes(stem):
            self.excluded += 1
            return
        if found.remarks:
            self._remarks[number] = found.remarks
        if found.flows:
            path = self._folder.draft(found.flows)
            sample = self._samples.add(found.sample) if found.sample else None
            light = found._replace(flows=[], sample=None)
            self._drafts.append(Draft(number, path, stem, light, len(found.flows), sample))

    @property
    def kept(self) -> int:
        return len(self._drafts)

    def publish(self, search: Search) -> Iterator[Written]:
        """In the order in which they began, so a session is issued before it is resumed."""
        self._folder.start_publishing()
        drafts = sorted(self._drafts, key=lambda draft: draft.number)
        shared = {random for random, count in search.randoms.items() if count > 1}
        claims = [None if d.found.random in shared else self._claim(d) for d in drafts]
        proven = self._samples.proven([claim for claim in claims if claim])
        for draft, claim in zip(drafts, claims, strict=True):
            lines = self._lines(draft)
            if (claim and next(proven)) or not (lines or self._may_derive):
                yield self._publish(draft, lines, [])
            else:
                yield self._publish(draft, *self._analysed(draft, draft.found.random in shared))

    def _publish(self, draft: Draft, own: list[KeyLogEntry], wrong: list[KeyLogEntry]) -> Written:
        found = draft.found
        path, keylog = self._folder.publish(draft.path, draft.stem, tuple(own))
        written = Written(path, found, draft.flows, len(keylog))
        self.written += 1
        self.with_secrets += bool(keylog)
        self.damaged += found.is_damaged
        if wrong:
            self._remarks.setdefault(draft.number, []).append(_about_wrong(path, wrong))
        elif not keylog and found.framing.is_encrypted:
            self.without_secrets.append(written)
        return written

    @cached_property
    def _keyring(self) -> Keyring:
        """Only to be asked for once the capture's secrets have all been read."""
        return Keyring(KeyLog(self._secrets), self._keys, self._sessions)

    @property
    def _may_derive(self) -> bool:
        """Whether a connection may have secrets that its client random does not lead to."""
        return self._recovers or self._secrets.has_rsa_lines

    def _lines(self, draft: Draft) -> list[KeyLogEntry]:
        return self._secrets.lines_for(draft.found.random) if draft.found.random else []

    def _claim(self, draft: Draft) -> Claim | None:
        """What to try, unless only the whole handshake can tell which secrets are right."""
        lines = self._lines(draft)
        # A renegotiation's own random is encrypted.
        if not lines or not draft.sample or draft.found.framing.renegotiates or self._may_derive:
            return None
        secrets = {label: secret for label, _, secret in lines}
        if is_contested(lines) or "ECH_SECRET" in secrets:  # an inner random is encrypted too
            return None
        return draft.sample, lines[0].client_random, secrets

    def _analysed(self, draft: Draft, shared: bool) -> tuple[list[KeyLogEntry], list[KeyLogEntry]]:
        """The lines to store, and those that are wrong. `verify` takes a stored one as certain."""
        analysis = analyse(load(draft.path), self._keyring)
        self._sessions.add(analysis.conversation.sessions())
        own = self._secrets.own_lines(analysis, shared)
        # Where connections share a random, the lines that do not fit are the others'.
        wrong = wrong_lines(
            analysis, own if shared else list(dict.fromkeys(own + self._lines(draft)))
        )
        return [line for line in own if line not in wrong], wrong


def _within_limits(number: int, found: Found) -> Found:
    whole = Transcript(Flow(*flow) for flow in found.flows)
    if (transcript := within_limits(whole)) is whole:
        return found
    place = f"packet {number}" if found.ends else f"line {number}"
    return found._replace(
        remarks=[*found.remarks, Remark("error", f"{place}: {TOO_LARGE}; it is cut there")],
        flows=[(flow.sender, flow.data) for flow in transcript.flows],
    )


def _about_wrong(path: str, wrong: list[KeyLogEntry]) -> Remark:
    labels = ", ".join(dict.fromkeys(line.label for line in wrong))
    text = (
        f"{path}: secrets that open nothing are not stored: {labels} for"
        f" {wrong[0].client_random.hex()}. They are wrong, or their first record is damaged"
    )
    return Remark("unchecked", text)
