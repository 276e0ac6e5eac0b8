"""The second pass of an import: write each connection with its own secrets."""

from typing import NamedTuple

from tlsreplay.analysis.captures.naming import Folder, file_stem
from tlsreplay.analysis.captures.scan import Found, Scan
from tlsreplay.analysis.captures.secrets import is_contested
from tlsreplay.analysis.verify import analyse
from tlsreplay.formats.transcript import Transcript
from tlsreplay.keyring.keyring import Keyring, Source
from tlsreplay.keyring.sources import KeyLog, Sessions


class Written(NamedTuple):
    path: str
    found: Found
    secrets: int  # lines of the key log beside it


class Importer:
    """`recovers` says that the keyring has private keys or PSKs to work secrets out from."""

    def __init__(self, scan: Scan, keyring: Source, folder: Folder, recovers: bool) -> None:
        self._scan, self._folder, self._recovers = scan, folder, recovers
        self.remarks = list(scan.remarks)
        self.written = self.with_secrets = self.damaged = self.excluded = 0
        self._sessions = Sessions()
        self._keyring = Keyring(KeyLog(scan.secrets), keyring, self._sessions)

    def write(self, found: Found) -> Written | None:
        stem = file_stem(found.server_name, found.client, found.server, found.is_damaged)
        if found.flows and self._folder.excludes(stem):
            self.excluded += 1
            return None
        self.remarks += found.remarks
        if not found.flows:
            return None
        path, keylog = self._folder.store(stem, self._transcript(found))
        self.written += 1
        self.with_secrets += bool(keylog)
        self.damaged += found.is_damaged
        return Written(path, found, len(keylog))

    def _transcript(self, found: Found) -> Transcript:
        secrets = self._scan.secrets
        transcript = Transcript.from_chunks(found.flows)
        lines = secrets.lines_for(found.random)
        shared = self._scan.randoms[found.random] > 1
        # Decrypting costs more than all the rest, so it is only done where a random cannot tell.
        # A renegotiation's own random is encrypted.
        in_doubt = lines and (shared or found.renegotiates or is_contested(lines))
        if in_doubt or self._recovers or secrets.has_rsa_lines:
            analysis = analyse(transcript, self._keyring)
            self._sessions.add(analysis.conversation.sessions())
            lines = secrets.own_lines(analysis, shared)
        transcript.keylog = tuple(lines)
        return transcript
