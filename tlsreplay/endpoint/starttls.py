"""How six protocols ask for TLS, as data. prelude.py plays either side of them.

SMTP is RFC 3207, IMAP RFC 9051 §6.2.1, POP3 RFC 2595 §4, FTP RFC 4217 and LDAP RFC 4511 §4.14.
PostgreSQL's manual has its SSLRequest under "Message Flow".
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tlsreplay.wire.codec import prefixed

# The size of the first command or reply in these bytes, or None if that cannot be told yet.
Framing = Callable[[bytes], int | None]
# For the pattern of a command, the reply. That may repeat a group of the pattern, such as a tag.
Replies = Mapping[bytes, bytes]


class Question(NamedTuple):
    """What our client says, and how the reply has to start."""

    command: bytes  # empty where the server speaks first
    framing: Framing
    consent: bytes


class Protocol(NamedTuple):
    name: str
    # For our client
    questions: tuple[Question, ...]
    first_request: bytes  # within TLS. Any server answers it, and it changes nothing
    # For our server
    framing: Framing
    greeting: bytes
    harmless: Replies  # what a client may say before it asks for TLS
    request: bytes
    consent: bytes | None  # None for a server that withholds TLS
    denial: bytes
    rejection: Replies  # for anything else in the clear
    within_tls: Replies  # enough for a client to log in and leave
    envelope: Callable[[bytes], bytes] = bytes

    def reply(self, command: bytes, *tables: Replies) -> bytes | None:
        """By the first pattern that fits."""
        rows: Iterable[tuple[bytes, bytes]] = (row for table in tables for row in table.items())
        for pattern, reply in rows:
            if found := re.match(pattern, command, re.DOTALL):
                return reply and self.envelope(found.expand(reply))
        return None

    def answer(self, request: bytes) -> bytes:
        """Within TLS. What is no command of the protocol is echoed."""
        reply = self.reply(request, self.within_tls, self.harmless)
        return request if reply is None else reply


def _up_to(pattern: bytes) -> Framing:
    return lambda data: found.end() if (found := re.match(pattern, data)) else None


def _ber_size(data: bytes) -> int | None:
    if not data.startswith(b"\x30"):
        return len(data) or None
    if len(data) < 2:
        return None
    return 2 + data[1] if data[1] < 0x80 else _counted(data, 2, data[1] - 0x80, data[1] - 0x7E)


def _startup_size(data: bytes) -> int | None:
    return max(_counted(data, 0, 4, 0) or 0, 4) if data.startswith(b"\0") else len(data) or None


def _counted(data: bytes, start: int, width: int, header: int) -> int | None:
    field = data[start : start + width]
    return header + int.from_bytes(field) if len(field) == width else None


def _command(words: bytes) -> bytes:
    return rb"(?i)(?:%b)(?: [^\n]*)?\r?\n" % words


def _tagged(words: bytes) -> bytes:
    return rb"(?i)([!-~]+) (?:%b)(?: [^\n]*)?\r?\n" % words


def _operation(tag: bytes) -> bytes:
    """An LDAPMessage. The group is its messageID."""
    return rb"\x30%b(\x02(?:\x01.|\x02..|\x03...|\x04....))%b" % (_BER_LENGTH, tag)


def _result(tag: int, code: int, rest: bytes = b"") -> bytes:
    return rb"\g<1>%c" % tag + prefixed(1, b"\x0a\x01%c\x04\x00\x04\x00" % code + rest)


def _backend(tag: bytes, body: bytes) -> bytes:
    return tag + (4 + len(body)).to_bytes(4) + body


_LINE = _up_to(rb".*\n")
_CODED_REPLY = _up_to(rb"(\d{3})-.*\n(?:.*\n)*?\1(?: .*|\r)?\n|(?!\d{3}-).*\n")  # RFC 959 §4.2
_TAGGED_REPLY = _up_to(rb"(?:\* .*\n)*(?!\* ).*\n")
_BER_LENGTH = rb"(?:[\x00-\x7f]|\x81.|\x82..|\x83...|\x84....)"
_START_TLS = b"1.3.6.1.4.1.1466.20037"
_SSL_REQUEST, _GSSENC_REQUEST = b"\0\0\0\x08\x04\xd2\x16\x2f", b"\0\0\0\x08\x04\xd2\x16\x30"
_READY = _backend(b"Z", b"I")

SMTP = Protocol(
    "smtp",
    questions=(
        Question(b"", _CODED_REPLY, b"220"),
        Question(b"EHLO localhost\r\n", _CODED_REPLY, b"250"),
        Question(b"STARTTLS\r\n", _CODED_REPLY, b"220"),
    ),
    first_request=b"EHLO localhost\r\n",
    framing=_LINE,
    greeting=b"220 localhost ESMTP\r\n",
    harmless={
        _command(b"EHLO|LHLO"): b"250-localhost\r\n250-AUTH PLAIN\r\n250 STARTTLS\r\n",
        _command(b"HELO|NOOP|RSET"): b"250 localhost\r\n",
        _command(b"HELP"): b"214 No help\r\n",
        _command(b"QUIT"): b"221 Bye\r\n",
    },
    request=_command(b"STARTTLS"),
    consent=b"220 Ready for TLS\r\n",
    denial=b"454 TLS is not available\r\n",
    rejection={b"": b"530 Send STARTTLS first\r\n"},
    within_tls={
        rb".*\r\n\.\r\n\Z": b"250 Discarded\r\n",
        _command(b"EHLO|LHLO"): b"250-localhost\r\n250 AUTH PLAIN\r\n",
        rb"(?i)AUTH PLAIN\r\n": b"334 \r\n",
        _command(b"AUTH") + rb"|[A-Za-z0-9+/=]{8,}\r\n\Z": b"235 Logged in\r\n",
        _command(b"MAIL|RCPT|VRFY"): b"250 OK\r\n",
        _command(b"DATA"): b"354 Go on\r\n",
    },
)
IMAP = Protocol(
    "imap",
    questions=(
        Question(b"", _LINE, rb"(?i)\* OK"),
        Question(b"a1 STARTTLS\r\n", _TAGGED_REPLY, rb"(?i)(?:\* .*\n)*a1 OK"),
    ),
    first_request=b"a2 CAPABILITY\r\n",
    framing=_LINE,
    greeting=b"* OK [CAPABILITY IMAP4rev1 STARTTLS] Ready\r\n",
    harmless={
        _tagged(b"CAPABILITY"): b"* CAPABILITY IMAP4rev1 STARTTLS\r\n\\1 OK Done\r\n",
        _tagged(b"ID"): b"* ID NIL\r\n\\1 OK Done\r\n",
        _tagged(b"NOOP"): b"\\1 OK Done\r\n",
        _tagged(b"LOGOUT"): b"* BYE Bye\r\n\\1 OK Done\r\n",
    },
    request=_tagged(b"STARTTLS"),
    consent=b"\\1 OK Ready for TLS\r\n",
    denial=b"\\1 NO TLS is not available\r\n",
    rejection={rb"([!-~]+) ": b"\\1 BAD Send STARTTLS first\r\n", b"": b"* BAD No command\r\n"},
    within_tls={
        _tagged(b"CAPABILITY"): b"* CAPABILITY IMAP4rev1\r\n\\1 OK Done\r\n",
        _tagged(b"LOGIN|LIST|LSUB|SELECT|EXAMINE|CLOSE"): b"\\1 OK Done\r\n",
    },
)
POP3 = Protocol(
    "pop3",
    questions=(Question(b"", _LINE, rb"\+OK"), Question(b"STLS\r\n", _LINE, rb"\+OK")),
    first_request=b"CAPA\r\n",
    framing=_LINE,
    greeting=b"+OK Ready\r\n",
    harmless={
        _command(b"CAPA"): b"+OK\r\nUSER\r\nSTLS\r\n.\r\n",
        rb"(?i)AUTH ?\r?\n": b"+OK\r\n.\r\n",  # with no argument, it asks for the mechanisms
        _command(b"NOOP|UTF8|QUIT"): b"+OK\r\n",
    },
    request=_command(b"STLS"),
    consent=b"+OK Ready for TLS\r\n",
    denial=b"-ERR TLS is not available\r\n",
    rejection={b"": b"-ERR Send STLS first\r\n"},
    within_tls={
        _command(b"CAPA"): b"+OK\r\nUSER\r\n.\r\n",
        _command(b"USER|PASS|STAT"): b"+OK 0 0\r\n",
        _command(b"LIST|UIDL"): b"+OK\r\n.\r\n",
    },
)
FTP = Protocol(
    "ftp",
    questions=(
        Question(b"", _CODED_REPLY, b"220"),
        Question(b"AUTH TLS\r\n", _CODED_REPLY, b"234"),
    ),
    first_request=b"PBSZ 0\r\n",
    framing=_LINE,
    greeting=b"220 Ready\r\n",
    harmless={
        _command(b"FEAT"): b"211-Features\r\n AUTH TLS\r\n PBSZ\r\n PROT\r\n211 End\r\n",
        _command(b"NOOP|OPTS|CLNT|LANG"): b"200 OK\r\n",
        _command(b"HOST"): b"220 Ready\r\n",
        _command(b"SYST"): b"215 UNIX Type: L8\r\n",
        _command(b"HELP"): b"214 No help\r\n",
        _command(b"AUTH (?:GSSAPI|KERBEROS_V4)"): b"504 Only TLS\r\n",
        _command(b"QUIT"): b"221 Bye\r\n",
    },
    request=_command(b"AUTH (?:TLS|SSL|TLS-C|TLS-P)"),
    consent=b"234 Ready for TLS\r\n",
    denial=b"431 TLS is not available\r\n",
    rejection={b"": b"530 Send AUTH TLS first\r\n"},
    within_tls={
        _command(b"USER"): b"331 Send the password\r\n",
        _command(b"PASS"): b"230 Logged in\r\n",
        _command(b"PBSZ|PROT|TYPE"): b"200 OK\r\n",
        _command(b"PWD"): b'257 "/"\r\n',
        _command(b"CWD|EPSV|PASV|EPRT|PORT|SIZE|MDTM"): b"502 There are no files\r\n",
    },
)
LDAP = Protocol(
    "ldap",
    questions=(
        Question(
            b"\x30\x1d\x02\x01\x01\x77\x18\x80\x16" + _START_TLS,
            _ber_size,
            rb"(?s)%b%b\x0a\x01\x00" % (_operation(rb"\x78"), _BER_LENGTH),
        ),
    ),
    first_request=b"\x30\x0c\x02\x01\x02\x60\x07\x02\x01\x03\x04\x00\x80\x00",  # an anonymous bind
    framing=_ber_size,
    greeting=b"",
    harmless={
        _operation(rb"\x60%b\x02\x01.\x04\x00\x80\x00" % _BER_LENGTH): _result(0x61, 0),
        _operation(rb"\x63%b\x04\x00\x0a\x01\x00" % _BER_LENGTH): _result(0x65, 0),  # the root DSE
        _operation(rb"\x42"): b"",  # unbind
    },
    request=_operation(rb"\x77%b\x80\x16%b" % (_BER_LENGTH, re.escape(_START_TLS))),
    consent=_result(0x78, 0, b"\x8a\x16" + _START_TLS),
    denial=_result(0x78, 52),  # unavailable
    rejection={  # confidentialityRequired
        _operation(rb"\x60"): _result(0x61, 13),
        _operation(rb"\x63"): _result(0x65, 13),
    },
    within_tls={
        _operation(rb"\x60"): _result(0x61, 0),
        _operation(rb"\x63"): _result(0x65, 0),
        _operation(rb"\x77"): _result(0x78, 0),
    },
    envelope=lambda body: b"\x30" + prefixed(1, body),
)
POSTGRES = Protocol(
    "postgres",
    questions=(Question(_SSL_REQUEST, lambda data: 1, b"S"),),
    first_request=_backend(b"", b"\0\3\0\0user\0tlsreplay\0\0"),
    framing=_startup_size,
    greeting=b"",
    harmless={re.escape(_GSSENC_REQUEST): b"N", re.escape(_backend(b"X", b"")): b""},
    request=re.escape(_SSL_REQUEST),
    consent=b"S",
    denial=b"N",
    rejection={b"": _backend(b"E", b"SFATAL\0C28000\0MSend SSLRequest first\0\0")},
    within_tls={
        rb"\0...\0\x03": _backend(b"R", bytes(4)) + _READY,  # AuthenticationOk
        rb"Q\0": _backend(b"I", b"") + _READY,  # EmptyQueryResponse
    },
)
PROTOCOLS = {each.name: each for each in (SMTP, IMAP, POP3, FTP, LDAP, POSTGRES)}
