"""A secret is a list of candidates until one of them authenticates something."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from tlsreplay.crypto.hkdf import Hkdf
from tlsreplay.crypto.steps import Inputs, NoValue, Step
from tlsreplay.crypto.suites import Suite
from tlsreplay.errors import Unsupported
from tlsreplay.keyring.keyring import Candidate
from tlsreplay.protocol.problems import LazySteps, Problem, unchecked
from tlsreplay.sides import CLIENT, Side
from tlsreplay.wire.registry import TLS13

KnownSecrets = dict[tuple[int, str], Candidate]  # by handshake number and label


class Secret:
    """`advice` has the ways to supply it. Candidates are found lazily."""

    def __init__(
        self,
        label: str,
        client_random: bytes,
        find: Callable[[], Iterable[Candidate]],
        advice: tuple[str, ...],
    ) -> None:
        self.label, self.client_random, self.advice = label, client_random, advice
        self._find = find
        # Libraries log under labels of their own, so other lines are tried after the candidates.
        self.find_mislabelled: Callable[[], list[Candidate]] = list
        self._obstacle: str | None = None
        self.proven: Candidate | None = None
        self.has_failed = False  # a record did not open under it
        self.derivation: Callable[[bytes | None], Step | None] = lambda candidate: None
        # The secrets that its sender uses before and after it, and the other side meanwhile.
        self.previous: Secret | None = None
        self.following: Secret | None = None
        self.counterpart: Secret | None = None
        self._first_failure: LazySteps | None = None
        self._steps: dict[bytes | None, Step] = {}

    def step(self, value: bytes | None = None) -> Step:
        """A candidate as an input to other steps. By default it is the known one, if any is."""
        value = value or (self.known.value if self.known else None)
        if value not in self._steps:
            derivation = self.derivation(value)
            inputs = {"derivation": derivation} if derivation else {}
            name = derivation.name if derivation else self.label
            self._steps[value] = SecretStep(name, inputs, self, value)
        return self._steps[value]

    @cached_property
    def candidates(self) -> list[Candidate]:
        try:
            return list(self._find())
        except Unsupported as reason:
            self._obstacle = str(reason)
            return []

    @property
    def known(self) -> Candidate | None:
        """The proven candidate, or else one that is trusted."""
        return self.proven or next((c for c in self.candidates if c.trusted), None)

    @property
    def likely(self) -> list[Candidate]:
        """The candidates that are still worth a try."""
        if self.proven:
            return [self.proven]
        values = {candidate.value for candidate in self.candidates}
        return self.candidates + [c for c in self.find_mislabelled() if c.value not in values]

    def tried(self, opener: Candidate | None) -> None:
        """A transport reports the candidate that opened a record, or None if none did."""
        self.proven = self.proven or opener
        self.has_failed = self.has_failed or not opener

    def failed(self, checks: LazySteps) -> None:
        """A transport reports how it checked a record that did not open. The first one is kept."""
        self.tried(None)
        self._first_failure = self._first_failure or checks

    def failed_checks(self) -> Iterable[Step]:
        return self._first_failure() if self._first_failure else ()

    @property
    def is_contradicted(self) -> bool:
        """Whether it was tried on records and opened none."""
        return self.has_failed and not self.proven

    @property
    def missing(self) -> Problem:
        wrong = (
            "is not among those given, or this record is damaged"
            if self.candidates
            else "is unknown"
        )
        advice = self._obstacle or ", or ".join(self.advice)
        random = f"its client random is {self.client_random.hex()}"
        problem = unchecked(f"the secret {self.label} {wrong}: {advice}; {random}")
        return problem.failing(self.failed_checks)


@dataclass(eq=False, repr=False)
class SecretStep(Step):
    """It has a value even where its derivation has none, since a key log may give it."""

    secret: Secret
    candidate: bytes | None

    def compute(self) -> bytes:
        if self.candidate is None:
            raise NoValue(f"{self.secret.label} is unknown: {', or '.join(self.secret.advice)}")
        return self.candidate

    def with_inputs(self, inputs: Inputs) -> Step:
        derivation = inputs["derivation"]
        is_new = derivation.known not in (None, self.inputs["derivation"].known)
        return derivation if is_new else self


class Epoch(StrEnum):
    """Which keys a record is under. The values are those of `show --json`."""

    PLAINTEXT = ""
    EARLY = "early"
    HANDSHAKE = "handshake"
    APPLICATION = "application"
    ENCRYPTED = "encrypted"  # before TLS 1.3


@dataclass(eq=False)
class TrafficKeys:
    """What a transport needs to protect one sender's records, until the next key change."""

    epoch: Epoch
    secret: Secret
    suite: Suite | None  # None for early data, whose suite no message names
    # Before TLS 1.3: the MAC key, key and IV that follow from a master secret.
    expand: Callable[[Step], Inputs] | None = None
    version: int = TLS13
    encrypt_then_mac: bool = False
    unsupported: Problem | None = None  # why no secret would let us open the records
    sender: Side = CLIENT
    label_prefix: bytes = b"tls13 "

    def write_keys(self, suite: Suite, secret: Step) -> Inputs:
        """The key, and the IV and MAC key where the cipher has them."""
        if self.expand:
            return self.expand(secret)
        assert suite.bulk is not None
        hkdf = Hkdf(suite.hash, self.label_prefix)
        return hkdf.write_keys(self.sender, secret, suite.bulk.key_size)
