"""Every derived value is a step: an operation, with other steps as its named inputs.

The key schedules compute through these. So the trace prints the very steps that were used, and a
diagnosis can replace one of them and compute the rest again.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tlsreplay.crypto.hashing import digest, hmac

Inputs = dict[str, "Step"]


class NoValue(Exception):
    """A step has no value, for this reason: a secret is unknown, or a check fails."""


@dataclass(eq=False, repr=False)
class Step:
    name: str  # the RFC's. A step without one is shown only as an input of others
    inputs: Inputs

    @property
    def operation(self) -> str:
        return ""

    def compute(self) -> bytes:
        """Raises NoValue."""
        raise NotImplementedError

    @cached_property
    def value(self) -> bytes:
        """Raises NoValue."""
        return self.compute()

    @property
    def known(self) -> bytes | None:
        try:
            return self.value
        except NoValue:
            return None

    @property
    def shown_inputs(self) -> Inputs:
        return self.inputs

    def __getitem__(self, name: str) -> bytes:
        return self.inputs[name].value

    def with_inputs(self, inputs: Inputs) -> "Step":
        """The same operation, with these in place of the inputs of the same names."""
        return replace(self, inputs=self.inputs | inputs)

    def walk(self, seen: set["Step"]) -> Iterator["Step"]:
        """Each step that leads to this one, and then itself, unless they are among `seen`."""
        if self not in seen:
            seen.add(self)
            for step in self.inputs.values():
                yield from step.walk(seen)
            yield self

    def rewritten(self, changes: Mapping["Step", Callable[["Step"], "Step"]]) -> "Step":
        """The same computation, with some steps changed. The others keep their values."""
        done: dict[Step, Step] = {}

        def rewrite(step: Step) -> Step:
            if step not in done:
                inputs = {name: rewrite(each) for name, each in step.inputs.items()}
                new = step if inputs == step.inputs else step.with_inputs(inputs)
                done[step] = changes[step](new) if step in changes else new
            return done[step]

        return rewrite(self)


class Given(Step):
    """Bytes that are read from a message or fixed by the protocol."""

    def __init__(self, value: bytes, name: str = "") -> None:
        self.name, self.inputs, self.value = name, {}, value


@dataclass(eq=False, repr=False)
class Missing(Step):
    reason: str

    def compute(self) -> bytes:
        raise NoValue(self.reason)


class Join(Step):
    @property
    def operation(self) -> str:
        return " + ".join(self.inputs)

    def compute(self) -> bytes:
        return b"".join(step.value for step in self.inputs.values())


@dataclass(eq=False, repr=False)
class Hash(Step):
    hash: str

    @property
    def operation(self) -> str:
        return self.hash

    def compute(self) -> bytes:
        return b"".join(digest(name, self["messages"]) for name in self.hash.split("+"))


@dataclass(eq=False, repr=False)
class Hmac(Step):
    hash: str

    @property
    def operation(self) -> str:
        return f"HMAC-{self.hash.upper()}"

    def compute(self) -> bytes:
        key, data = self.inputs.values()
        return hmac(self.hash, data=data.value, key=key.value)  # the likelier to be unknown first


@dataclass(eq=False, repr=False)
class Computed(Step):
    """Any other function of the inputs. Where it gives None, the step has no value."""

    description: str
    function: Callable[..., bytes | None]

    @property
    def operation(self) -> str:
        return self.description

    def compute(self) -> bytes:
        value = self.function(*(step.value for step in self.inputs.values()))
        if value is None:
            raise NoValue(f"{self.description} fails")
        return value


def equal_to(step: Step, *values: bytes) -> Step:
    """A check, which has a value only if the step gives one of these."""
    return Computed("", {"value": step}, "the comparison", lambda v: v if v in values else None)


def hash_of(hash_name: str, messages: Step) -> Step:
    return Hash("handshake_hash", {"messages": messages}, hash_name)
