"""DTLS-SRTP (RFC 5764): the profiles that a double negotiates, and their keying material."""

from tlsreplay.errors import UsageError
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.state import Handshake
from tlsreplay.wire import extensions as ext
from tlsreplay.wire.registry import SRTP_PROFILES

# The bytes of a master key and a master salt (RFC 5764 §4.1.2, RFC 7714 §12).
_SIZES = {
    SRTP_PROFILES["SRTP_AES128_CM_HMAC_SHA1_80"]: 16 + 14,
    SRTP_PROFILES["SRTP_AES128_CM_HMAC_SHA1_32"]: 16 + 14,
    SRTP_PROFILES["SRTP_AEAD_AES_128_GCM"]: 16 + 12,
    SRTP_PROFILES["SRTP_AEAD_AES_256_GCM"]: 32 + 12,
}


def profile_named(name: str) -> int:
    """By its IANA name, or by OpenSSL's, which leaves out HMAC."""
    for code in _SIZES:
        if name.upper() in (known := SRTP_PROFILES.name(code), known.replace("_HMAC", "")):
            return code
    usable = ", ".join(map(SRTP_PROFILES.name, _SIZES))
    raise UsageError(f"the SRTP profile {name} is not supported; choose from {usable}")


def negotiated(h: Handshake) -> int | None:
    answer = h.server_extensions.get(ext.USE_SRTP)
    return answer.profiles[0] if answer and answer.profiles else None


def keying_material(conversation: Conversation) -> bytes | None:
    """RFC 5764 §4.2. A renegotiation does not change it."""
    schedule = [*conversation.earlier, conversation.schedule][0]
    size = _SIZES.get(negotiated(schedule.h) or 0)
    if not size or not schedule.h.is_complete:
        return None
    return schedule.exported("EXTRACTOR-dtls_srtp", 2 * size)
