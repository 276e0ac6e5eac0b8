"""Published defects of other libraries, put into tlslite-ng while a test runs."""

import inspect
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from unittest import mock

import ecdsa
from tlslite import TLSConnection
from tlslite.keyexchange import ECDHKeyExchange, KeyExchange, RSAKeyExchange
from tlslite.mathtls import calc_key
from tlslite.tlsrecordlayer import TLSRecordLayer
from tlslite.utils.python_ecdsakey import Python_ECDSAKey
from tlslite.utils.python_rsakey import Python_RSAKey
from tlslite.utils.rsakey import RSAKey

from tests.support.switches import around

CHANGE_CIPHER_SPEC, ALERT, HANDSHAKE = 20, 21, 22
SERVER_KEY_EXCHANGE, FINISHED = 12, 20
SECP256R1 = 23


def rewritten(owner, name, *changes):
    """With these pairs of old and new text in the method's source."""
    source = textwrap.dedent(inspect.getsource(getattr(owner, name)))
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    scope = dict(vars(sys.modules[owner.__module__]))
    exec(source, scope)
    return mock.patch.object(owner, name, scope[name])


def answering_any_heartbeat():
    return rewritten(TLSRecordLayer, "_getMsg", ("padding) < 16", "padding) < 0"))


def with_no_key_share(secret):
    changes = (
        ("not sr_kex and not sr_psk", "False"),
        ("sec = bytearray(prf_size)", f"sec = {secret}"),
    )
    return rewritten(TLSConnection, "_clientTLS13Handshake", *changes)


def parsing_pkcs1(is_good_enough):
    """That is given the block, and the DigestInfo that it should hold."""

    def verify(key, signature, info):
        return is_good_enough(bytes(key._raw_public_key_op_bytes(signature)), bytes(info))

    return mock.patch.object(RSAKey, "_raw_pkcs1_verify", verify)


def taking_zeros_for_ecdsa():
    def verify(original, key, signature, *rest, **named):
        r, s = ecdsa.util.sigdecode_der(bytes(signature), key.public_key.curve.order)
        return r == s == 0 or original(key, signature, *rest, **named)

    return around(Python_ECDSAKey, "verify", verify)


def skipping_a_scheme_of_another_family():
    def verify(original, exchange, key, *rest):
        if (exchange.signAlg == 3) == (key.key_type == "ecdsa"):
            original(exchange, key, *rest)

    return around(KeyExchange, "verifyServerKeyExchange", verify)


def multiplying_any_point():
    """The textbook formulas never use the curve's b, and so work on any curve."""
    p = ecdsa.NIST256p.curve.p()

    def add(one, other):
        if not one or not other:
            return one or other
        (x1, y1), (x2, y2) = one, other
        if x1 == x2 and (y1 + y2) % p == 0:
            return None
        rise, run = (3 * x1 * x1 - 3, 2 * y1) if x1 == x2 else (y2 - y1, x2 - x1)
        slope = rise * pow(run, -1, p)
        x = (slope * slope - x1 - x2) % p
        return x, (slope * (x1 - x) - y1) % p

    def shared(original, exchange, private, share, *rest):
        if exchange.group != SECP256R1:
            return original(exchange, private, share, *rest)
        point, total = (int.from_bytes(share[1:33]), int.from_bytes(share[33:])), None
        for bit in bin(private.privkey.secret_multiplier)[2:]:
            total = add(add(total, total), point if bit == "1" else None)
        return bytearray((total[0] if total else 0).to_bytes(32))

    return around(ECDHKeyExchange, "calc_shared_key", shared)


@contextmanager
def _taking_out_of_turn(take):
    """During the key exchange, a client gives `take` each message first. True keeps it back."""

    def key_exchange(original, tls, *given):
        tls.exchanging = inspect.signature(original).bind(tls, *given).arguments
        result = next(each for each in original(tls, *given) if each not in (0, 1))
        tls.exchanging = None
        yield result

    def next_record(original, tls):
        while True:
            header, parser = next(each for each in original(tls) if each not in (0, 1))
            given = getattr(tls, "exchanging", None)
            if not given or not take(tls, given, header.type, bytes(parser.bytes)):
                yield header, parser
                return

    with ExitStack() as stack:
        stack.enter_context(around(TLSConnection, "_clientKeyExchange", key_exchange))
        stack.enter_context(around(TLSRecordLayer, "_getNextRecord", next_record))
        yield stack


@contextmanager
def taking_a_temporary_rsa_key():
    def take(tls, given, content_type, message):
        exchange = given["keyExchange"]
        if (content_type, message[0]) != (HANDSHAKE, SERVER_KEY_EXCHANGE):
            return False
        if isinstance(exchange, RSAKeyExchange):
            tls._handshake_hash.update(message)
            modulus = message[6 : 6 + int.from_bytes(message[4:6])]
            exchange.temporary = Python_RSAKey(int.from_bytes(modulus), 65537)
        return isinstance(exchange, RSAKeyExchange)

    def encrypt(original, exchange, key, message):
        return original(exchange, getattr(exchange, "temporary", key), message)

    with _taking_out_of_turn(take), around(RSAKeyExchange, "processServerKeyExchange", encrypt):
        yield


@contextmanager
def changing_keys_at_any_time():
    def take(tls, given, content_type, message):
        if content_type == CHANGE_CIPHER_SPEC:
            tls.is_early, randoms = True, (given["clientRandom"], given["serverRandom"])
            tls._calcPendingStates(given["cipherSuite"], None, *randoms, None)
            tls._changeReadState()
        return content_type == CHANGE_CIPHER_SPEC

    def pending(original, tls, suite, master, *rest):
        original(tls, suite, bytearray() if hasattr(tls, "is_early") else master, *rest)

    with _taking_out_of_turn(take), around(TLSRecordLayer, "_calcPendingStates", pending):
        yield


def looping_on_an_early_alert(until):
    def next_record(original, tls):
        header, parser = next(each for each in original(tls) if each not in (0, 1))
        if header.type == ALERT and tls.closed:  # which it is until the handshake is over
            until.wait()
        yield header, parser

    return around(TLSRecordLayer, "_getNextRecord", next_record)


def finishing_at_any_time():
    def take(tls, given, content_type, message):
        if (content_type, message[0]) == (HANDSHAKE, FINISHED):
            hashes, suite = tls._handshake_hash, given["cipherSuite"]
            label = b"server finished"
            right = calc_key(tls.version, bytearray(), suite, label, hashes, output_length=12)
            if message[4:] == right:
                tls.sock.sendall(b"\x17\3\3\0\6hello\n")
                raise ConnectionError("it has sent its request in the clear")
        return False

    return _taking_out_of_turn(take)
