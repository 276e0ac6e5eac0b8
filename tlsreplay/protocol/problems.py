"""What the rules can say of a message: wrong, or unchecked with a reason. Silence means right."""

from typing import Literal, NamedTuple

from tlsreplay.wire.messages import Message

Kind = Literal["forged", "illegal", "unchecked", "note"]


class Problem(NamedTuple):
    # forged: a MAC, signature, binder or Finished is wrong, which nothing excuses.
    # illegal: an order or negotiation rule is broken, which the receiver's refusal excuses.
    kind: Kind
    text: str
    field: str = ""  # a dotted path in the message's layout
    alert: str = ""  # what a receiver answers with
    earlier: Message | None = None  # the message at fault, if only a later one could show it

    @property
    def is_fault(self) -> bool:
        return self.kind in ("forged", "illegal")

    def about(self, earlier: Message) -> "Problem":
        return self._replace(earlier=earlier)


def illegal(field: str, text: str, alert: str = "illegal_parameter") -> Problem:
    return Problem("illegal", text, field, alert)


def unexpected(text: str) -> Problem:
    return illegal("", text, "unexpected_message")


def forged(field: str, text: str, alert: str = "decrypt_error") -> Problem:
    return Problem("forged", text, field, alert)


def unchecked(text: str, field: str = "") -> Problem:
    return Problem("unchecked", text, field, "internal_error")


def note(text: str, field: str = "") -> Problem:
    return Problem("note", text, field)
