"""What a test expects of the peer: `accepted`, `refused` or `refused:ALERT`."""

from typing import NamedTuple, Self

from tlsreplay.double.reaction import LEGAL, Reading
from tlsreplay.double.result import Result, reading_of, requirement_of, timeline_of
from tlsreplay.double.timeline import Kind
from tlsreplay.errors import UsageError
from tlsreplay.wire.paths import number
from tlsreplay.wire.registry import ALERTS

UNTESTED = 3  # the exit code where the peer never met the fault


class Expectation(NamedTuple):
    reaction: str
    alert: str | None = None
    is_default: bool = False  # nobody asked for it: it is what the RFC demands

    @classmethod
    def parse(cls, text: object) -> Self:
        reaction, colon, alert = str(text).partition(":")
        if reaction not in ("accepted", "refused") or (colon and reaction == "accepted"):
            raise UsageError(f"expect is accepted, refused or refused:ALERT, not {text!r:.60}")
        return cls(
            reaction, ALERTS.name(number(alert, 0xFF, ALERTS, "an alert")) if colon else None
        )

    @classmethod
    def by_default(cls, result: Result) -> Self | None:
        """What the RFC demands, if that is one thing, and this connection can show it."""
        reaction = None if result.unapplied_faults else requirement_of(result).reaction
        if not reaction or reading_of(result).is_unclear:
            return None
        return cls(reaction, is_default=True)

    def __str__(self) -> str:
        text = f"{self.reaction} with {self.alert}" if self.alert else self.reaction
        return f"{text}, as the RFC demands" if self.is_default else text

    def reading(self, result: Result) -> Reading:
        """A peer that is to accept has to do so to the end, and one that is to refuse in time."""
        if self.reaction == "refused":
            return reading_of(result)
        reading = reading_of(result, LEGAL)
        # A client need not send any data. To leave without it says no only to a certificate.
        is_certificate = any(spec.startswith("cert:") for spec in result.applied_faults)
        if self.is_default and result.ok and not is_certificate and not reading.is_by(Kind.ALERT):
            return Reading("accepted")
        return reading

    def exit_code(self, result: Result) -> int:
        (reaction, _, is_unclear), timeline = self.reading(result), timeline_of(result)
        if self.reaction == "accepted" and timeline.has(Kind.CLEARTEXT):
            return 1
        if reaction == "untested" and not (self.alert and is_unclear):
            return UNTESTED
        if reaction != self.reaction:
            return 1
        if self.is_default and reaction == "accepted":
            return int(not result.ok)
        return int(self.alert not in (None, result.peer_alert or timeline.alert))
