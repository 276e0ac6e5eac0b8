"""What differs between versions, behind one interface that is picked at ServerHello.

Each computed value has one method here. A checker compares with it, and a sender fills in from it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tlsreplay.crypto.signatures import Scheme
from tlsreplay.crypto.steps import Missing, Step
from tlsreplay.formats.keylog import SHARED_SECRET, KeyLogEntry, exchange_id
from tlsreplay.keyring.keyring import Agreement, Candidate, Session, Source
from tlsreplay.protocol import order
from tlsreplay.protocol.keys import exchange
from tlsreplay.protocol.keys.secrets import KnownSecrets, Secret, TrafficKeys
from tlsreplay.protocol.problems import LazySteps, Problem, unchecked
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import SIDES, Side
from tlsreplay.wire import messages as m

Signed = m.ServerKeyExchange | m.CertificateVerify


class SignedContent(NamedTuple):
    step: Step
    trusted: bool = True  # False if it rests on a secret that is in doubt

    @property
    def value(self) -> bytes:
        return self.step.value


class Keys:
    """A conversation's secrets, and the keys under which each side now sends."""

    def __init__(self, keyring: Source, known_secrets: KnownSecrets) -> None:
        self.keyring, self.known_secrets = keyring, known_secrets
        self.secrets: dict[tuple[int, str], Secret] = {}
        self.current: dict[Side, TrafficKeys] = {}
        self.early: TrafficKeys | None = None  # while the client may still send 0-RTT records
        self.wanted: set[bytes] = set()  # the sessions that were looked for
        self.exchanged: list[KeyLogEntry] = []  # what each key exchange gave
        self._trace: list[LazySteps] = []

    def keep_exchanged(self, secret: bytes, *public_values: bytes) -> None:
        self.exchanged.append(KeyLogEntry(SHARED_SECRET, exchange_id(*public_values), secret))

    def trace(self, steps: LazySteps) -> None:
        """Have a trace show these steps, and those that lead to them, at the message in hand."""
        self._trace.append(steps)

    def traced(self, step: Step) -> Step:
        self.trace(lambda: [step])
        return step

    def take_trace(self) -> tuple[LazySteps, ...]:
        taken, self._trace = tuple(self._trace), []
        return taken

    def secret(
        self,
        number: int,
        label: str,
        random: bytes,
        find: Callable[[], Iterable[Candidate]],
        advice: tuple[str, ...],
    ) -> Secret:
        """`advice` has the ways to supply it besides a key log."""
        advice = (self._keylog_advice, *advice)
        pin = self.known_secrets.get((number, label))
        secret = Secret(label, random, (lambda: [pin]) if pin else find, advice)
        if random and not pin:
            secret.find_mislabelled = lambda: self._unused_secrets(label, random)
        self.secrets[number, label] = secret
        return secret

    @property
    def _keylog_advice(self) -> str:
        if self.keyring.has_named_keylog:
            return "add the right line to the key log"
        name = self.keyring.own_keylog_name
        beside = f", or put one beside the file as {name}" if name else ""
        return f"pass a key log with --keylog{beside}"

    def _unused_secrets(self, label: str, random: bytes) -> list[Candidate]:
        """Those logged for this random that have opened nothing: none serves two purposes."""
        if label == "CLIENT_EARLY_TRAFFIC_SECRET" and self.current:
            return []  # by now a record that one of them opens may be of the handshake
        used = {secret.proven.value for secret in self.secrets.values() if secret.proven}
        logged = self.keyring.logged_under(random)
        return [Candidate(value, False) for value in logged if value not in used]

    def sessions(self, identity: bytes) -> list[Session]:
        self.wanted.add(identity)
        return list(self.keyring.sessions(identity))


class Schedule:
    """The base stands for "no version yet": it orders the hellos and derives nothing."""

    unordered = order.UNORDERED
    # Why its records cannot be opened, though the handshake can be followed.
    unsupported_cipher: Problem | None = None
    # A signature that fits no candidate for a secret: wrong, once one of them is proven.
    doubtful_signature: Problem | None = None

    def __init__(self, handshake: Handshake, keys: Keys) -> None:
        self.h, self.keys = handshake, keys

    @property
    def table(self) -> order.Table:
        return order.HELLO

    def after(self, sender: Side, message: m.Message) -> Iterator[Problem]:
        """Derive and change keys, once a message is in the hash."""
        yield from ()

    def pending_keys(self, sender: Side) -> TrafficKeys | None:
        """The keys that a ChangeCipherSpec would bring in."""
        return None

    @property
    def is_derivation_proven(self) -> bool:
        """Whether a record opened under a TLS 1.3 secret that we derived from the hellos."""
        return False

    def finished(self, sender: Side) -> Step:
        """The verify_data of a sender's next Finished."""
        return Missing("verify_data", {}, "no version has been chosen")

    def verify_data(self, sender: Side) -> bytes | None:
        """None if its secret is unknown."""
        return self.finished(sender).known

    @property
    def unknown_secret(self) -> Problem:
        """What to say of a proof that needs a secret which we lack."""
        return unchecked("its secret is unknown")

    def signed_contents(self, sender: Side, message: Signed, scheme: Scheme) -> list[SignedContent]:
        """What a signature covers: one value, unless it depends on a secret that is in doubt."""
        return []

    def exported(self, label: str, size: int) -> bytes | None:
        """Keying material with no context (RFC 5705 §4, RFC 8446 §7.5), if its secret is known."""
        return None

    def issued(self) -> list[Session]:
        """The sessions that this handshake lets a later connection resume."""
        return []

    def newly_issued(self) -> list[Session]:
        """The same, but it may leave out those that an earlier call returned."""
        return self.issued()

    def agree(self, agreement: Agreement) -> Step:
        agreed = None
        with suppress(ValueError):  # the rules for public values have said what is wrong
            agreed = self.keys.keyring.shared_secret(agreement)
        if agreed:
            self.keys.keep_exchanged(agreed, *(agreement.public[side] for side in SIDES))
        return exchange.shared_secret(agreement, agreed)

    def _change_keys(self, keys: TrafficKeys) -> None:
        self.keys.current[keys.sender] = keys
        # QUIC's labels depend on its version, so there the packets show the keys.
        if (suite := keys.suite) and suite.bulk and self.h.transport.name != "quic":
            self.keys.trace(lambda: keys.write_keys(suite, keys.secret.step()).values())
