"""From the flags of `openssl s_server` and `s_client` to a double's options. None is ignored."""

import re
from collections.abc import Iterator

from tlsreplay.crypto.suites import Suite, suite_of, usable_suites
from tlsreplay.double import profile as profiles
from tlsreplay.double.options import ShimOptions
from tlsreplay.double.profile import DEFAULT_SCHEMES, Profile
from tlsreplay.errors import UsageError
from tlsreplay.pki.identity import pem_blocks
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire.extensions import Extension
from tlsreplay.wire.registry import (
    OPENSSL_SUITE_NAMES,
    SIGNATURE_SCHEMES,
    TLS12,
    TLS13,
)


class Flags(dict[str, str]):
    files: dict[str, bytes]  # the content of those that the flags name, by path


_VERSIONS = {"-ssl3": "ssl3", "-tls1": "1.0", "-tls1_1": "1.1", "-tls1_2": "1.2", "-tls1_3": "1.3"}
_SWITCHES = f"{' '.join(_VERSIONS)} -no_ticket -state -verify_return_error"
_VALUED = """
    -cert -certform -key -keyform -cipher -ciphersuites -curves -groups -sigalgs -client_sigalgs
    -alpn -provider -verify -CAfile -verifyCAfile -attime
"""
_KNOWN = {
    SERVER: (_SWITCHES, f"{_VALUED} -accept -naccept -num_tickets -Verify -serverinfo"),
    CLIENT: (f"{_SWITCHES} -fallback_scsv", f"{_VALUED} -connect -servername -sess_out -sess_in"),
}
_NUMBERS = ("-naccept", "-num_tickets", "-verify", "-Verify", "-attime")
_CHOICES = {"-certform": "PEM DER", "-keyform": "PEM DER", "-provider": "DEFAULT LEGACY"}


def parse(side: Side, arguments: list[str], files: dict[str, bytes]) -> Flags:
    switches, valued = (names.split() for names in _KNOWN[side])
    flags, words = Flags(), iter(arguments)
    flags.files = files
    for flag in words:
        if flag not in (*switches, *valued):
            raise UsageError(f"unknown flag {flag}; known: {' '.join(sorted(switches + valued))}")
        value = next(words, None) if flag in valued else ""
        if value is None:
            raise UsageError(f"{flag} needs a value")
        if flag in _NUMBERS and not (value.isascii() and value.isdecimal()):
            raise UsageError(f"{flag} needs a number, not {value!r}")
        if value.upper() not in _CHOICES.get(flag, value.upper()).split() and flag in _CHOICES:
            raise UsageError(f"{flag} is one of {_CHOICES[flag]}, not {value!r}")
        flags[flag] = value
    return flags


def profile_of(side: Side, flags: Flags, seed: str) -> Profile:
    try:
        return profiles.make_profile(side, _options(side, flags, seed), flags.files.__getitem__)
    except profiles.NoHandshakeFits:
        raise UsageError("no handshake fits these flags") from None


def _options(side: Side, flags: Flags, seed: str) -> ShimOptions:
    def listed(*names: str) -> list[str]:
        return [item for name in names for item in flags.get(name, "").split(":") if item]

    versions = [version for flag, version in _VERSIONS.items() if flag in flags]
    if len(versions) > 1:
        raise UsageError("only one version flag may be given")
    newer = [] if "-ciphersuites" in flags else _default_suites(TLS13)
    suites = [*newer, *_cipher_list(flags.get("-cipher", "DEFAULT"))]
    return ShimOptions(
        tls=next(iter(versions), None),
        cipher=[*listed("-ciphersuites"), *(suite.name for suite in suites)],
        group=listed("-curves", "-groups"),
        sigalg=list(map(_scheme, listed("-sigalgs"))),
        client_sigalg=list(map(_scheme, listed("-client_sigalgs"))),
        alpn=[name for name in flags.get("-alpn", "").split(",") if name],
        sni=flags.get("-servername"),
        cert=flags.get("-cert"),
        cert_key=flags.get("-key", flags["-cert"]) if "-cert" in flags else None,
        client_auth=side == SERVER and bool(flags.keys() & {"-Verify", "-verify"}),
        seed=seed,
        resume="-sess_in" in flags,
        tickets=int(flags.get("-num_tickets", 2)),
        no_tls12_tickets="-no_ticket" in flags,
        extensions=list(_server_info(flags)) if "-serverinfo" in flags else (),
        fallback="-fallback_scsv" in flags,
        until_close=True,
        clients_order=True,
    )


def _default_suites(version: int) -> list[Suite]:
    return [suite for suite in profiles.default_suites(CLIENT) if version in suite.versions]


def _scheme(name: str) -> str:
    """The IANA name for itself, or for a pair such as RSA+SHA256."""
    kind, plus, hash_name = name.lower().partition("+")
    prefix = {"rsa": "rsa_pkcs1", "rsa-pss": "rsa_pss_rsae", "pss": "rsa_pss_rsae"}.get(kind, kind)
    names = map(SIGNATURE_SCHEMES.name, DEFAULT_SCHEMES if plus else ())
    paired = (known for known in names if known.startswith(prefix) and known.endswith(hash_name))
    return next(paired, name)


def _cipher_list(text: str) -> list[Suite]:
    """The part of OpenSSL's cipher list language that selects: names, keywords, `+`, `-`, `!`."""
    chosen: dict[Suite, None] = {}
    banned: set[Suite] = set()
    for word in filter(None, re.split("[:, ]|(?=@)", text)):
        if re.fullmatch(r"@SECLEVEL=\d", word):
            continue  # the stand-in has no security levels to lower
        suites = _matching(word.lstrip("!-"))
        if not suites:
            raise UsageError(f"-cipher: {word!r} names no suite that the stand-in has")
        if word[0] == "!":
            banned.update(suites)
        elif word[0] == "-":
            chosen = {suite: None for suite in chosen if suite not in suites}
        else:
            chosen |= dict.fromkeys(suites)
    if chosen.keys() <= banned:
        raise UsageError(f"-cipher: {text!r} leaves no suite")
    return [suite for suite in chosen if suite not in banned]


def _matching(word: str) -> list[Suite]:
    if word in OPENSSL_SUITE_NAMES:
        suite = suite_of(OPENSSL_SUITE_NAMES[word])
        # As in a build of OpenSSL that lacks it, an obsolete suite's name matches nothing.
        return [] if suite and suite.is_obsolete else [profiles.suite_named(word)]
    defaults = _default_suites(TLS12)
    if word in ("DEFAULT", "ALL"):
        return defaults
    pool = usable_suites() if word in ("aNULL", "eNULL", "NULL") else defaults
    return [suite for suite in pool if set(word.split("+")) <= _keywords(suite)]


def _keywords(suite: Suite) -> set[str]:
    parts = suite.cipher.split("_")
    words = {
        parts[0],
        "".join(parts[:2]),
        suite.mac.upper(),
        suite.key_exchange,
        f"k{suite.key_exchange}",
    }
    words |= {f"a{suite.authentication or 'NULL'}", f"e{parts[0]}", "".join(parts[::2])}
    words |= {"ECDSA"} if suite.authentication == "ECDSA" else set()
    words |= {"SHA"} if suite.mac == "sha1" else set()
    return words | ({"HIGH"} if parts[0] in ("AES", "CHACHA20") else set())


def _server_info(flags: Flags) -> Iterator[Extension]:
    path = flags["-serverinfo"]
    try:
        blocks = pem_blocks(flags.files[path], rb"SERVERINFO FOR [^-\n]*")
    except ValueError:
        blocks = []
    if not blocks or any(len(block) != 4 + int.from_bytes(block[2:4]) for block in blocks):
        raise UsageError(f"{path}: expected PEM blocks SERVERINFO FOR ..., each one extension")
    return (Extension(int.from_bytes(block[:2]), block[4:]) for block in blocks)
