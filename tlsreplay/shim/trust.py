"""The stand-in's options for checking the peer's chain."""

from datetime import UTC, datetime

from cryptography import x509

from tlsreplay.analysis.trust import Trust, alert_for
from tlsreplay.errors import UsageError
from tlsreplay.sides import Side


class VerifyOptions:
    """`depth` is how many certificates may stand between the peer's own and the CA."""

    def __init__(self, files: list[bytes], at: int | None, depth: int) -> None:
        try:
            roots = [c for f in files for c in x509.load_pem_x509_certificates(f)]
        except ValueError:
            raise UsageError("-CAfile and -verifyCAfile take certificates in PEM") from None
        try:
            time = None if at is None else datetime.fromtimestamp(at, UTC)
        except (ValueError, OverflowError, OSError):
            raise UsageError(f"-attime {at} is not a date in seconds since 1970") from None
        self._trust, self._depth = Trust(roots, time) if roots else None, depth

    def objection(self, sender: Side, chain: list[bytes]) -> str | None:
        """The alert that the chain deserves, if any."""
        if not (self._trust and chain):
            return "unknown_ca"
        problem = self._trust.objection(sender, chain[: max(self._depth, 0) + 1], None)
        return alert_for(problem) if problem else None
