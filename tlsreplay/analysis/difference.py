"""Where two strings of bytes part."""


def first_difference(left: bytes, right: bytes) -> int | None:
    """Over the length that both have."""
    size = min(len(left), len(right))
    if left[:size] == right[:size]:
        return None
    difference = int.from_bytes(left[:size]) ^ int.from_bytes(right[:size])
    return size - (difference.bit_length() + 7) // 8


def common_start(left: bytes, right: bytes) -> int:
    """How many bytes they share before they part, or one ends."""
    at = first_difference(left, right)
    return min(len(left), len(right)) if at is None else at
