"""Results as JSON, one object a line. Fields are only ever added."""

import json
from collections.abc import Iterable

from tlsreplay.analysis.verdict import Finding
from tlsreplay.analysis.verify import Report


def findings(found: Iterable[Finding]) -> list[dict[str, object]]:
    names = ("level", "line", "flow", "sender", "message", "rule", "cause", "source")
    return [{name: getattr(finding, name) for name in names} for finding in found]


def verdict_fields(report: Report) -> dict[str, object]:
    names = ("path", "status", "outcome", "version", "cipher_suite", "signatures", "finished")
    alert = report.alert and {"sender": report.alert[0], "description": report.alert[1]}
    return {name: getattr(report, name) for name in names} | {
        "transport": report.transport,
        "application_bytes": report.application_bytes,
        "alert": alert,
        "findings": findings(report.findings),
    }


def verdict(report: Report) -> str:
    return json.dumps(verdict_fields(report))


def replay(path: str, side: str, status: str, found: Iterable[Finding]) -> str:
    return json.dumps({"path": path, "side": side, "status": status, "findings": findings(found)})
