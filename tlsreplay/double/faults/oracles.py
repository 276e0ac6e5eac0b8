"""Faults to which a peer has to react just as to another one, or its reaction is an oracle.

They only show that two reactions differ. Nothing here learns a byte from that.
"""

from dataclasses import replace

from tlsreplay.crypto import rawrsa
from tlsreplay.double.faults.fault import ONLY_TLS, Edit, Fault, Rank, flipped
from tlsreplay.double.faults.records import BadMac, Sealing
from tlsreplay.double.negotiate.values import NewValues
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.sides import SERVER
from tlsreplay.transport.protection import Block, Plaintext, Protection
from tlsreplay.wire import messages as m

CBC_FORMS = (
    *("middle-byte", "last-but-one", "length", "long-padding", "both"),
    *("no-content", "no-room-for-mac", "only-padding", "beyond-record"),
)
PREMASTER_FORMS = (
    *("other-secret", "first-byte", "block-type", "no-separator", "short-padding"),
    *("long", "short", "empty", "version"),
)
_PREMASTER_BYTES = 48


class BadCbc(Sealing):
    """RFC 5246 §6.2.3.2: whatever is wrong with the padding is answered as a wrong MAC is."""

    syntax = "bad-cbc:MESSAGE:DEFECT"
    unapplied = "no {} was sent with CBC and the MAC inside"
    rank = Rank.LAST
    form: str

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        if not isinstance(protection, Block) or protection.mac_outside:
            return plain
        block, mac_size = protection.block_size, protection.mac_size
        wrong_mac = bytes(mac_size)
        count = len(plain.padding) % block + 4 * block
        padding = _padding(count)
        match self.form:
            case "middle-byte":
                return plain._replace(padding=flipped(padding, count // 2))
            case "last-but-one":
                return plain._replace(padding=flipped(padding, -2))
            case "length":
                return plain._replace(padding=padding[:-1] + b"\xff")
            case "long-padding":
                return plain._replace(mac=wrong_mac, padding=padding)
            case "both":
                return plain._replace(mac=wrong_mac, padding=flipped(padding, 0))
            case "no-content":
                return plain._replace(data=b"", mac=wrong_mac, padding=_padding(64 - mac_size))
        # 64 bytes of one value, which leave a byte too few for the MAC, or none, or claim more.
        count = {"no-room-for-mac": 64 - mac_size + 1, "only-padding": 64}.get(self.form, 80)
        whole = bytes([count - 1]) * 64
        return plain._replace(data=b"", mac=whole[:mac_size], padding=whole[mac_size:])


def _padding(count: int) -> bytes:
    return bytes([count - 1]) * count


class BadPremaster(Edit):
    """RFC 5246 §7.4.7.1: whatever is wrong with it, a server goes on with a random secret.

    The double keeps the secret that a server would find if it did not check the padding.
    """

    syntax, usual_subject = "bad-premaster:ENCODING", "ClientKeyExchange"
    unapplied = "no RSA premaster secret was sent"
    transports, rank = ONLY_TLS, Rank.FIRST
    form: str

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        values, h = out.values, out.conversation.handshake
        if not isinstance(message, m.ClientKeyExchange) or not isinstance(values, NewValues):
            return message
        if not message.encrypted_pre_master_secret:
            return message

        def encrypted() -> m.Message:
            key, version = h.public_key(SERVER).key, h.client_hello.version.to_bytes(2)
            # With no zero in it, a server finds no separator but the one that is meant.
            random = values.random("premaster", rawrsa.padding_size(key, 0)).replace(b"\0", b"\1")
            secret = version + random[: _PREMASTER_BYTES - 2]
            sent = rawrsa.encrypt_block(key, self._block(random[_PREMASTER_BYTES:], secret))
            values.keep_premaster(sent, secret)
            return message.replace(encrypted_pre_master_secret=sent)

        return out.once(self, encrypted)

    def _block(self, padding: bytes, secret: bytes) -> bytes:
        """RFC 8017 §7.2.1 has 00 02, the padding, 00 and the secret."""
        return {
            "other-secret": b"\0\2" + padding + b"\0" + flipped(secret),
            "first-byte": b"\1\2" + padding + b"\0" + secret,
            "block-type": b"\0\1" + padding + b"\0" + secret,
            "no-separator": b"\0\2" + padding + b"\1" + secret,
            "short-padding": b"\0\2" + padding[:3] + b"\0" + padding[4:] + b"\0" + secret,
            "long": b"\0\2" + padding[1:] + b"\0\1" + secret,
            "short": b"\0\2" + padding + b"\1\0" + secret[1:],
            "empty": b"\0\2" + padding + b"\1" + secret[:-1] + b"\0",
            # A server may put the right version in its place, so the rest differs too.
            "version": b"\0\2" + padding + b"\0\2\2" + flipped(secret)[2:],
        }[self.form]


def reference(fault: Fault) -> Fault | None:
    """The fault to which a peer has to react in the same way, if there is one."""
    if isinstance(fault, BadCbc):
        return BadMac(spec=f"bad-mac:{fault.message}", message=fault.message)
    if isinstance(fault, BadPremaster) and fault.form != "other-secret":
        return replace(fault, form="other-secret", spec="bad-premaster:other-secret")
    return None
