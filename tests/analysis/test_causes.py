"""Each mistake is made by the second TLS, which shares no code with the diagnosis."""

import hashlib
import hmac
import json
from typing import NamedTuple

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, utils

import tlsreplay
from tests.support import ROOT, call, dtls_forger, mistaken_forger
from tests.support.dtls_forger import DTLS12, DTLS13, DtlsForger
from tests.support.forger import EMS, TLS12, TLS13, C, S, u16, vec
from tests.support.mistaken_forger import AES256_SHA384, DHE_RSA, ECDHE_CBC, ECDHE_SHA384, Mistaken
from tlsreplay.analysis import causes
from tlsreplay.formats.keylog import KeyLogEntry

PSK = b"client1", bytes(range(32)), "ext"
OTHER = {C: S, S: C}


class Case(NamedTuple):
    cause: str
    wrong: dict
    versions: tuple = (TLS12, TLS13)
    sides: tuple = (C, S)
    options: dict = {}  # noqa: RUF012
    needs_key: bool = False  # a key log cannot show it


def case(cause, step, instead, versions=(TLS12, TLS13), sides=(C, S), needs_key=False, **options):
    return Case(cause, {step: instead}, versions, sides, options, needs_key)


def without(name):
    return lambda messages, _: [each for each in messages if name not in each[0]]


def each_message(change):
    return lambda messages, _: [(name, change(name, data)) for name, data in messages]


def other_sides(text, _):
    first, space, rest = text.partition(" ")
    return {"c": "s", "s": "c", **OTHER}.get(first, first) + space + rest


def swapped(data, _):
    return data[32:] + data[:32]


def side_by_side(signature, _):
    return b"".join(number.to_bytes(32) for number in utils.decode_dss_signature(signature))


def framed(name, data):
    return b"\x16\3" + (b"\1" if "ClientHello" in name else b"\3") + vec(2, data)


def with_inner_type(name, data):
    return data + b"\x16" * ("Hello" not in name)


NO_EMS = {"lies": {"server ServerHello": {"set": {EMS: None}}}}
T12, T13 = (TLS12,), (TLS13,)
SIGNS = {"client_auth": True}
BY_SIDE = [(side, name) for side in (C, S) for name in ("mac", "key", "iv")]
IVS_FIRST = [(side, name) for name in ("iv", "key", "mac") for side in (C, S)]
CASES = [
    # The handshake hash
    case("hash-omits-message", "finished messages", without("server Certificate")),
    case("hash-omits-message", "finished messages", lambda messages, _: messages[:-1]),
    case("hash-omits-message", "messages", without("ClientHello"), needs_key=True),
    case("hash-omits-message", "ap count", lambda count, _: count - 1, T13, needs_key=True),
    case("hash-omits-message", "session messages", without("ClientKey"), T12, needs_key=True),
    case("hash-omits-message", "signature messages", without("Request"), sides=(C,), **SIGNS),
    case("hash-taken-late", "ap count", None, T13, (C,), needs_key=True),
    case("hash-taken-late", "finished messages", lambda m, _: [*m, ("", b"\x14\0\0\x20")], T13),
    case("hash-includes-record-header", "finished messages", each_message(with_inner_type), T13),
    case("hash-repeats-message", "finished messages", lambda messages, _: [messages[0], *messages]),
    case("hash-includes-record-header", "messages", each_message(framed), needs_key=True),
    case("hash-omits-header", "finished messages", each_message(lambda _, data: data[4:])),
    case("hash-includes-change-cipher-spec", "finished messages", lambda _, f: f.said_so_far[:]),
    case(
        "hash-includes-hello-request", "finished messages", lambda m, _: [("", bytes(4)), *m], T12
    ),
    case(
        "no-message-hash",
        "message_hash",
        lambda _, f: f.first_hello,
        T13,
        needs_key=True,
        retry=True,
    ),
    case("no-message-hash", "message_hash", b"", T13, needs_key=True, retry=True),
    case("wrong-hash", "handshake hash", "sha256", T13, needs_key=True, suite=AES256_SHA384),
    case("wrong-hash", "hash", "sha256", T13, suite=AES256_SHA384, needs_key=True),
    case("wrong-hash", "hash", "sha256", T12, (C,), suite=ECDHE_SHA384),
    case("wrong-hash", "hash", "sha256", T12, (S,), suite=ECDHE_SHA384, needs_key=True),
    case("messages-not-hashed", "signed", lambda data, f: data[:-32] + f.covered(""), T13, **SIGNS),
    case("hash-hashed-twice", "digest", lambda h, _: hashlib.sha256(h).digest(), needs_key=True),
    case("hash-omits-message", "finished messages", without("Verify"), T13, (C,), **SIGNS),
    # Deriving keys
    case("hkdf-label", "hkdf label", lambda f, _: [f[0], f[1], f[2][1:], f[3]], T13),
    case("hkdf-label", "hkdf label", lambda f, _: [f[0], f[1][1:], *f[2:]], T13),
    case("hkdf-label", "hkdf label", lambda f, _: [f[0][::-1], *f[1:]], T13),
    case("hkdf-label", "hkdf label", lambda f, _: [u16(32), *f[1:]], T13),
    case("hkdf-label", "hkdf label", lambda f, _: f[:3], T13),
    case("wrong-size", "key size", 16, T13, suite=AES256_SHA384),
    case("wrong-size", "key size", 16, T12, suite=ECDHE_SHA384),
    case("hmac-inputs", "hmac inputs", lambda inputs, _: inputs[::-1], T13),
    case("shared-secret-form", "shared", lambda z, _: hashlib.sha256(z).digest(), needs_key=True),
    case("shared-secret-form", "shared", lambda z, _: vec(2, z), needs_key=True),
    case("extract-inputs", "zeros", b"\0", T13, needs_key=True),
    case("other-sides-label", "label", other_sides, T12),
    case("other-sides-secret", "owner", lambda side, _: OTHER[side]),
    case("other-sides-secret", "secret of the key", lambda _, f: f.derivation(OTHER[f.actor]), T13),
    case("next-keys", "derivation", lambda _, f: f.latest[C], T13, (C,)),
    case("label-prefix", "prefix", b"", T13),
    case("label-prefix", "prefix", b"tls13", T13),
    case(
        "wrong-label", "label", lambda label, _: label.replace(" ap ", " hs "), T13, needs_key=True
    ),
    case("wrong-context", "hash of nothing", b"", T13, needs_key=True),
    case("stage-skipped", "salt of extract", lambda _, f: f.before, T13, needs_key=True),
    case("stage-skipped", "stages", 1, T13, needs_key=True),
    case("stage-skipped", "finished key", lambda _, f: f.secret[f.actor], T13),
    case("extract-inputs", "zeros", b"", T13, needs_key=True),
    case("randoms-swapped", "key randoms", swapped, T12),
    case("randoms-swapped", "master randoms", swapped, T12, needs_key=True, **NO_EMS),
    case("randoms-swapped", "signed randoms", swapped, T12, (S,)),
    case("key-block-order", "cut", BY_SIDE, T12),
    case("key-block-order", "cut", IVS_FIRST, T12, suite=ECDHE_CBC),
    case("key-block-order", "cut", BY_SIDE, T12, suite=ECDHE_CBC, etm=True),
    case("extended-master-secret-ignored", "extended", False, T12, needs_key=True),
    case(
        "leading-zeros-dropped",
        "shared",
        lambda z, _: z.lstrip(b"\0"),
        needs_key=True,
        exchange="leading zero",
    ),
    case(
        "leading-zeros-kept",
        "shared",
        lambda _, f: f.dh,
        T12,
        needs_key=True,
        suite=DHE_RSA,
        key="rsa",
    ),
    case("hybrid-halves", "shared", swapped, T13, needs_key=True, exchange="hybrid"),
    case("shared-secret-reversed", "shared", lambda z, _: z[::-1], needs_key=True),
    # Protecting records
    case("no-additional-data", "aad", b""),
    case("no-additional-data", "aad", b"", T12, suite=ECDHE_CBC),
    case("additional-data-length", "length", lambda size, _: size - 16, T13),
    case("additional-data-length", "length", lambda size, _: size + 24, T12),
    case("additional-data-fields", "aad", lambda head, _: head[8:], T12),
    case("additional-data-fields", "aad", lambda head, _: b"\x16" + head[1:], T13),
    case("sequence-not-reset", "first sequence", lambda _, f: f.sealed[f.actor], T13),
    case("sequence-not-reset", "first sequence", 3, T12),
    case("sequence-off-by-one", "first sequence", 1),
    case("sequence-off-by-one", "first sequence", 1, T12, suite=ECDHE_CBC),
    case("sequence-not-advanced", "sequence", bytes(8), T13),
    case("sequence-little-endian", "sequence", lambda number, _: number[::-1]),
    case("nonce-added", "nonce", lambda _, f: f.iv + f.number, T13),
    case("nonce-layout", "nonce", lambda _, f: f.iv ^ f.number << 32, T13),
    case("record-layout", "record", lambda body, _: body[-16:] + body[:-16], T13),
    case("record-layout", "record", lambda body, _: body[8:], T12),
    case("cbc-padding", "padding byte", 0, T12, suite=ECDHE_CBC),
    case("additional-data-fields", "aad", lambda head, f: f.number.to_bytes(8) + head, T13),
    case("additional-data-fields", "aad", lambda head, _: head[8:11] + u16(head[-1] + 24), T12),
    case("previous-keys", "keeps keys", True, T13),
    case("mac-order", "mac outside", True, T12, suite=ECDHE_CBC),
    case("mac-order", "mac outside", False, T12, suite=ECDHE_CBC, etm=True),
    # Signatures and binders
    case(
        "signature-context",
        "context",
        lambda _, f: f"TLS 1.3, {OTHER[f.actor]} CertificateVerify\0".encode(),
        T13,
        **SIGNS,
    ),
    case("signature-context", "context", b"", T13, **SIGNS),
    case("signature-spaces", "spaces", b"", T13, **SIGNS),
    case("signature-omits-randoms", "signed randoms", b"", T12, (S,)),
    case("signature-hash", "signature hash", hashes.SHA384(), **SIGNS),
    case(
        "signature-hashed-twice", "signed", lambda data, _: hashlib.sha256(data).digest(), **SIGNS
    ),
    case("signature-padding", "padding", padding.PKCS1v15(), key="rsa", **SIGNS),
    case("signature-salt-length", "salt", padding.PSS.MAX_LENGTH, key="rsa", **SIGNS),
    case("signature-not-der", "signature", side_by_side, **SIGNS),
    case(
        "binder-truncation",
        "truncated hello",
        lambda cut, _: cut + vec(2, vec(1, bytes(32))),
        T13,
        (C,),
        psk=PSK,
    ),
    case("binder-truncation", "truncated hello", lambda cut, _: cut + u16(33), T13, (C,), psk=PSK),
    case(
        "binder-omits-retry",
        "truncated hello",
        lambda cut, f: cut[len(f.hashed) :],
        T13,
        (C,),
        psk=PSK,
        retry=True,
    ),
    case("wrong-label", "binder", "res binder", T13, (C,), psk=PSK),
]


def each(cases):
    """One way to make each mistake always runs."""
    params, seen = [], set()
    for number, one in enumerate(cases):
        ways = [(version, side) for version in one.versions for side in one.sides]
        for index, (version, side) in enumerate(ways):
            always_runs = index == number % len(ways) and one.cause not in seen
            marks = () if always_runs else pytest.mark.thorough
            name = f"{one.cause}-{number}-{version:x}-{side}"
            params.append(pytest.param(one, version, side, id=name, marks=marks))
        seen.add(one.cause)
    return params


def forge(one, version, side):
    """An added nonce is right for as long as the addition carries nothing."""
    while True:
        forger = Mistaken(version, side, one.wrong, **one.options)
        if one.cause != "nonce-added" or found(forger, keylog=forger.own_log):
            return forger


def found(forger, key=None, keylog=(), **options):
    """The error, if there is one."""
    transcript = tlsreplay.Transcript.from_chunks(forger.flows, [KeyLogEntry(*e) for e in keylog])
    if key:
        key.write_text(forger.private_keys)
    report = tlsreplay.verify(transcript, keys=key or (), psks={"client1": PSK[1]}, **options)
    return next((finding for finding in report.findings if finding.level == "error"), None)


@pytest.mark.parametrize(("one", "version", "side"), each(CASES))
def test_the_mistake_is_named_from_a_private_key(one, version, side, tmp_path):
    finding = found(forge(one, version, side), tmp_path / "key")
    assert (finding.cause, finding.sender) == (one.cause, side), finding
    assert "cause: it is right for" in finding.message


@pytest.mark.thorough
@pytest.mark.parametrize(("one", "version", "side"), each(CASES))
def test_the_mistake_is_named_with_its_makers_key_log_too(one, version, side, tmp_path):
    forger = forge(one, version, side)
    finding = found(forger, tmp_path / "key", forger.own_log)
    assert finding.cause == one.cause, finding


@pytest.mark.thorough
@pytest.mark.parametrize("is_beside", [True, False])
@pytest.mark.parametrize(("one", "version", "side"), each(c for c in CASES if not c.needs_key))
def test_the_mistake_is_named_from_its_makers_key_log_alone(
    one, version, side, is_beside, tmp_path
):
    forger, log = forge(one, version, side), tmp_path / "log"
    log.write_text("".join(f"{label} {r.hex()} {s.hex()}\n" for label, r, s in forger.own_log))
    finding = found(forger, keylog=forger.own_log) if is_beside else found(forger, keylogs=log)
    assert finding.cause == one.cause, finding


@pytest.mark.parametrize(
    ("version", "options"),
    {(v, str(c.options)): (v, c.options) for c in CASES for v in c.versions}.values(),
)
def test_without_its_mistake_the_forger_is_right(version, options, tmp_path):
    forger = Mistaken(version, C, {}, **options)
    (key := tmp_path / "key").write_text(forger.private_keys)
    report = forger.verify(keylog=False, keys=key, psks={"client1": PSK[1]})
    assert (report.status, report.finished) == ("verified", 2), report


def test_every_mistake_has_a_test():
    tested = {one.cause for one in CASES} | {"hash-wrong-dtls-header", "sequence-epoch"}
    tested.add("nonce-accumulated")
    assert tested == {mistake.id for mistake in causes.MISTAKES}


def test_a_side_that_only_closes_is_found_out_by_its_key_log(tmp_path):
    lies = {"server Finished": {"after": Mistaken.stop}}
    forger = Mistaken(TLS13, C, {"hash of nothing": b""}, lies=lies)
    assert not found(forger, tmp_path / "key")
    finding = found(forger, tmp_path / "key", forger.own_log)
    assert (finding.rule, finding.cause) == ("key-schedule", "wrong-context")


def test_two_mistakes_that_give_the_same_bytes_are_both_named():
    forger = Mistaken(TLS13, S, {"nonce": lambda _, f: f.iv ^ (0, 1, 3, 0, 4, 1, 7, 0)[f.number]})
    finding = found(forger, keylog=forger.own_log)
    assert (
        finding.cause == "nonce-accumulated" and "; or for the sequence number 3" in finding.message
    )


def test_a_counter_that_goes_on_is_not_also_taken_for_the_previous_keys():
    forger = Mistaken(TLS13, S, {"first sequence": lambda _, f: f.sealed[S]})
    finding = found(forger, keylog=forger.own_log)
    assert finding.cause == "sequence-not-reset" and "; or for" not in finding.message


def test_a_right_finished_under_the_application_keys(tmp_path):
    forger = Mistaken(TLS13, C, {"secret of the records": lambda _, f: f.latest[C]()})
    assert found(forger, tmp_path / "key", forger.own_log).cause == "next-keys"


def test_data_after_a_ticket_does_not_show_that_the_ticket_was_read(tmp_path):
    def ending(forger):
        forger.rekey(C, forger.latest[C])
        forger.send(S, "NewSessionTicket", bytes(8) + vec(1, b"") + vec(2, b"t") + vec(2, b""))
        forger.send(C, "ApplicationData", b"GET")
        forger.send(C, "Alert", b"\2\x14")
        forger.stop()

    forger = Mistaken(TLS13, C, {"stages": 1}, lies={"client Finished": {"after": ending}})
    assert found(forger, tmp_path / "key", forger.own_log).cause == "stage-skipped"


def test_an_unknown_mistake_gives_the_first_secret_that_differs(tmp_path):
    forger = Mistaken(TLS13, C, {"label": lambda label, _: label.replace("c ap", "x")})
    finding = found(forger, tmp_path / "key", forger.own_log)
    assert finding.cause is None
    assert (
        "CLIENT_TRAFFIC_SECRET_0" in finding.message
        and forger.own_log[2][2].hex() in finding.message
    )


def test_the_command_prints_the_cause_on_a_line_of_its_own(tmp_path):
    forger = Mistaken(TLS13, C, {"finished messages": without("server Finished")}, go=True)
    tlsreplay.dump(forger.transcript(keylog=False), path := tmp_path / "flow.txt")
    lines = call("verify", path).stdout.splitlines()
    assert lines[0].endswith("(finished)")
    assert (
        lines[1]
        == "  cause: it is right for a handshake hash that leaves out the server's Finished"
    )
    finding = json.loads(call("verify", "--json", path).stdout)["findings"][0]
    assert finding["cause"] == "hash-omits-message" and finding["message"].endswith(lines[1][2:])


def cause_in(transcript):
    return tlsreplay.verify(transcript).findings[0].cause


@pytest.mark.parametrize("version", [DTLS12, DTLS13])
def test_dtls_with_the_other_versions_header(version):
    class OtherHeader(DtlsForger):
        def message(self, side, name, body, **options):
            if name == "Finished":
                key = dtls_forger._expand(self.secrets[side, 2], b"finished") if self.is13 else None
                digest = hashlib.sha256(self.other).digest()
                body = (
                    hmac.digest(key, digest, "sha256")
                    if key
                    else dtls_forger._prf(
                        self.log[0].secret, f"{side} finished".encode(), digest, 12
                    )
                )
            whole = dtls_forger.fragment(name, body, self.message_seq[side])
            self.other = b"" if name == "ClientHello" else self.other
            self.other += whole if self.is13 else whole[:4] + whole[12:]
            super().message(side, name, body, **options)

    assert cause_in(OtherHeader(version).transcript()) == "hash-wrong-dtls-header"


def test_dtls_with_the_prefix_of_tls(monkeypatch):
    def expand(secret, label, size=32):
        return mistaken_forger.f.expand(secret, label.decode(), size=size)

    monkeypatch.setattr(dtls_forger, "_expand", expand)
    assert cause_in(DtlsForger(DTLS13).transcript()) == "label-prefix"


def test_dtls13_with_the_epoch_in_its_nonce():
    class WithEpoch(DtlsForger):
        def _seal13(self, side, epoch, sequence, *rest):
            return super()._seal13(side, epoch, epoch << 48 | sequence, *rest)

    assert cause_in(WithEpoch(DTLS13).transcript()) == "sequence-epoch"


@pytest.mark.parametrize("has_keylog", [True, False])
def test_a_scheme_that_was_damaged_after_signing_is_no_mistake(has_keylog):
    forger = mistaken_forger.Forger(TLS12)
    flight = forger.flows[1][1]
    at = flight.index(forger.public(S)) + 32
    forger.flows[1][1] = flight[:at] + b"\5" + flight[at + 1 :]  # SHA-384 for SHA-256
    findings = forger.verify(has_keylog).findings
    assert findings[0].level == "error" and not any(finding.cause for finding in findings)


def test_the_manual_lists_every_mistake():
    page = (ROOT / "docs" / "causes.md").read_text()
    assert [mistake.id for mistake in causes.MISTAKES if f"`{mistake.id}`" not in page] == []
