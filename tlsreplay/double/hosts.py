"""Many servers under one CA. The first label of the server name picks one."""

import re
import threading
from difflib import get_close_matches
from importlib.resources import files

from tlsreplay import limits
from tlsreplay.arguments import listed
from tlsreplay.double.connection import DoubleConnection
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.options import checked, flag
from tlsreplay.double.profile import certifiable
from tlsreplay.double.tables import DOUBLE_KEYS, TABLE, Table, double_settings, parse_document
from tlsreplay.errors import Error, FormatError, UsageError
from tlsreplay.formats.text import read_file
from tlsreplay.pki.flaws import FLAWS
from tlsreplay.sides import SERVER

_HEALTHY = "good"
_ANSWERS = {"send", "data", "forward", "transcript"}  # each says what to do about the peer's data
# One port has one transport, and hosts share one CA. The name has to be the first thing to come.
_NOT_BY_NAME = ("dtls", "quic", "prelude", "starttls", "ech", "exact")
_HOST_KEYS = {key: kind for key, kind in DOUBLE_KEYS.items() if key not in (*_NOT_BY_NAME, "seed")}


def label_of(name: str | None) -> str:
    """A client that asks for no name, or just for localhost, gets the healthy host."""
    label = (name or "").lower().partition(".")[0]
    return _HEALTHY if label in ("", "localhost") else label


class Hosts:
    """`common` has the options of every host. Raises UsageError if any host cannot be served."""

    def __init__(self, common: Table, path: str | None = None) -> None:
        self._common: Table = dict(checked(common))
        if unfit := [name for name in _NOT_BY_NAME if name in self._common]:
            raise UsageError(f"--hosts does not go with {flag(unfit[0])}")
        self._tables: dict[str, Table] = {kind: {"faults": f"cert:{kind}"} for kind in FLAWS}
        self._tables |= _parse((files(__package__) / "hosts.toml").read_bytes(), "hosts.toml")
        try:
            self._tables |= _parse(read_file(path), path) if path else {}
        except FormatError as error:
            raise UsageError(str(error)) from None
        # One for each name, so that no session of a healthy host can be resumed at a faulty one.
        self._factories: dict[str, DoubleFactory] = {}
        self._lock = threading.Lock()
        for label in self._tables:
            try:
                self._factory(f"{label}.localhost")
            except Error as error:
                raise UsageError(f"host {label}: {error}") from None

    def connection(self, server_name: str | None) -> DoubleConnection:
        name, label = (server_name or "localhost").lower(), label_of(server_name)
        if label not in self._tables:
            close = get_close_matches(label, self._tables, 1)
            hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(self._tables)}"
            return self._refusal("unrecognized_name", f"there is no host {label!r}; {hint}")
        if name not in self._factories and len(self._factories) >= limits.HOST_NAMES:
            return self._refusal("internal_error", f"over the limit of {limits.HOST_NAMES} names")
        return self._factory(name).connection()

    def _refusal(self, alert: str, reason: str) -> DoubleConnection:
        connection = make_factory(SERVER, None).scripted_connection()
        connection.endpoint.refuse(alert, reason)
        return connection

    def _factory(self, name: str) -> DoubleFactory:
        with self._lock:
            if name not in self._factories:
                settings = {"sni": certifiable(name)} | self._settings(label_of(name))
                source = settings.pop("transcript", None)
                self._factories[name] = make_factory(SERVER, source, **settings)
            return self._factories[name]

    def _settings(self, label: str) -> Table:
        """A host's own options replace the common ones, but its faults are added to them."""
        common, own = self._common, self._tables[label]
        if own.keys() & _ANSWERS:
            common = {key: value for key, value in common.items() if key not in _ANSWERS}
        elif not common.keys() & _ANSWERS:
            common = common | {"data": "answer"}
        return common | own | {"faults": listed(common.get("faults")) + listed(own.get("faults"))}


def _parse(data: bytes, path: str) -> dict[str, Table]:
    document, place = parse_document(data, path)
    if not document:
        place.fail("it has no hosts; each is a table, such as [slow]")
    place.check(document, dict.fromkeys(document, TABLE))
    for label, table in document.items():
        if not re.fullmatch("[a-z0-9_-]{1,63}", label) or label == "localhost":
            place.fail(f"{label!r} is not the first label of a name, in lower case", label)
        place.check(table, _HOST_KEYS, label)
    return {label: double_settings(SERVER, each, place, label) for label, each in document.items()}
