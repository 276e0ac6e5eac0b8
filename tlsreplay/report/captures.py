"""What import and export did, as lines of text."""

from typing import TYPE_CHECKING

from tlsreplay.captures.importing import Importer, Written
from tlsreplay.captures.search import Remark, Search
from tlsreplay.formats.capture.packets import describe
from tlsreplay.report.terminal import safe
from tlsreplay.report.verdicts import counted

if TYPE_CHECKING:  # it imports scapy, which a log does not need
    from tlsreplay.captures.exporting import Exporter

_EXPOSURE = "can decrypt the application data, passwords and cookies included"


def written_line(written: Written) -> str:
    found = written.found
    parts = [" to ".join(map(describe, found.ends))] if found.ends else []
    if found.transport != "TLS":
        parts.append(found.transport)
    if found.server_name:
        parts.append(f"SNI {found.server_name[:255].decode('utf-8', 'backslashreplace')}")
    parts.append(counted(written.flows, "flow"))
    parts.append(counted(written.secrets, "secret") if written.secrets else "no secrets")
    if found.carrier:
        parts.append(f"unwrapped from {found.carrier}")
    if found.is_damaged:
        parts.append("only as far as it is whole")
    return safe(f"{written.path}: {', '.join(parts)}")


def remark_line(capture: str, remark: Remark) -> str:
    level = "" if remark.level == "error" else f" [{remark.level}]"
    return safe(f"{capture}: {remark.text}{level}")


def import_summary(importer: Importer, scan: Search, has_keylog: bool) -> str:
    if importer.written:
        result = f"{counted(importer.written, 'TLS connection')} imported"
    else:
        filtered = any(scan.selection) or importer.excluded
        result = f"no TLS connection {'that matches the filters ' if filtered else ''}found"
    not_tls = counted(scan.not_tls, "connection" if scan.programs else "TCP connection")
    not_tcp = scan.packets - scan.segments
    others = {
        f"{importer.damaged} damaged": importer.damaged,
        f"{importer.excluded} excluded": importer.excluded,
        f"{scan.other_names} with another server name or none": scan.other_names,
        f"{not_tls} without TLS": scan.not_tls,
        f"{counted(not_tcp, 'packet')} not read as TCP, DTLS or QUIC": not_tcp,
    }
    read = (
        f"read as {' and '.join(scan.programs)}"
        if scan.programs
        else counted(scan.packets, "packet")
    )
    parts = [f"{importer.source}: {read}, {result}"]
    lines = [safe("; ".join(parts + [text for text, count in others.items() if count]))]
    if "Follow Stream" in scan.programs and scan.not_tls and not importer.written:
        lines.append("Use Follow TCP Stream: Follow TLS Stream shows only the decrypted data.")
    if importer.with_secrets:
        lines.append(
            f"A .keylog file exposes its connection: whoever has it {_EXPOSURE}."
            " Look before you commit or share one."
        )
    if without := importer.without_secrets:
        random = without[0].found.random
        if has_keylog and random:
            whose = "its" if len(without) == 1 else "the first one's"
            advice = f"The key log has no line for {whose} client random, {random.hex()}."
        else:
            advice = "To decrypt, pass --keylog with what a peer wrote to SSLKEYLOGFILE."
        lines.append(f"No secrets for {counted(len(without), 'connection')}. {advice}")
    return "\n".join(lines)


def export_summary(output: str, count: int, exporter: "Exporter", split: bool) -> str:
    lines = [
        f"{path}: some records stay encrypted; `tlsreplay verify` says why"
        for path in exporter.undecrypted
    ]
    what = counted(count, "capture" if split else "connection")
    lines.append(f"{output}: {what}, {exporter.with_secrets} with secrets embedded")
    if exporter.sharing and not split:
        lines.append(
            f"{exporter.sharing} connections share a client random, and Wireshark keeps one secret"
            " for each random, so each connection's secrets stand just before it. If packets"
            " turn unreadable after a change of settings, open the file again, or use --split"
            " for a file each."
        )
    if exporter.with_secrets:
        lines.append(
            f"Embedded secrets expose the connections: whoever has the capture {_EXPOSURE}."
        )
    return "\n".join(map(safe, lines))
