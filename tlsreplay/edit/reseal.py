"""Sending a recording's messages again, with changes, through one Conversation.

Neither side reads the other's bytes. So each goes on as recorded, whatever the change breaks.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tlsreplay.analysis import ech
from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.verify import Analysis
from tlsreplay.crypto.publickeys import (
    PublicKey,
    is_key_info,
    public_key_of,
    raw_public_key,
    with_public_key,
)
from tlsreplay.double.faults.active import Faults
from tlsreplay.double.faults.fault import Fault
from tlsreplay.double.faults.table import certificate_faults_of
from tlsreplay.double.negotiate.credentials import minted
from tlsreplay.double.negotiate.negotiator import example
from tlsreplay.double.profile import Profile
from tlsreplay.edit.derived import has_stale_secret
from tlsreplay.edit.secrets import SEED, KeptValues, RecordedSecrets
from tlsreplay.endpoint.endpoint import Endpoint
from tlsreplay.endpoint.replay import AsRecorded
from tlsreplay.endpoint.script import BrokenRecord, RecordedSteps, Step, Tolerance
from tlsreplay.errors import Error, Unsupported
from tlsreplay.formats.keylog import NOT_DERIVED
from tlsreplay.formats.transcript import Flow, Transcript
from tlsreplay.keyring.keyring import Keyring
from tlsreplay.pki import seeds
from tlsreplay.pki.identity import Identity
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.problems import Topic
from tlsreplay.sides import CLIENT, SIDES, Side, peer_of
from tlsreplay.transport.link import Link, LinkSettings
from tlsreplay.transport.links import RECORDED_LINKS, link_for
from tlsreplay.transport.recorded import NoPlaceInRecording, RecordedLink
from tlsreplay.wire import compression
from tlsreplay.wire import messages as m
from tlsreplay.wire.codec import DecodeError

_ONLY_A_SCRIPT = (
    "no library can follow the new file's bytes, so its key log is marked NOT_DERIVED; it still"
    " serves as a script for `serve` and `connect`"
)


class Edited(NamedTuple):
    transcript: Transcript
    notes: list[str]  # what else had to change, or could not follow the change


class _Means(NamedTuple):
    """What new signatures and certificates are made with."""

    keys: Sequence[Any] = ()
    seed: str = SEED  # of the CA for a new certificate
    rekeyed: frozenset[Side] = frozenset()  # whose certificates get a key that we have


def edit(
    recording: Analysis, changes: dict[Side, list[Fault]], keys: list[Any], seed: str | None = None
) -> Edited:
    """`keys` are private keys that may belong to its certificates. Raises Error."""
    if ech.lacks_key(recording.conversation, list(recording.report.messages)):
        raise Error("its inner ClientHello cannot be opened: pass the server's ECH key with --key")
    means = _Means(keys, SEED if seed is None else seed)
    while True:  # a new key for the server changes what the client signs
        resealing, transcript = _resealed(recording, changes, means)
        if not (lacking := resealing.sides_without_key - means.rekeyed):
            break
        means = means._replace(rekeyed=means.rekeyed | lacking)
    notes = [*resealing.notes(), *_unfaithful(recording)]
    if reasons := list(resealing.not_derived()):
        transcript = Transcript(transcript.flows, (NOT_DERIVED, *transcript.keylog))
        notes += [*reasons, _ONLY_A_SCRIPT]
    return Edited(transcript, notes)


def _resealed(
    recording: Analysis, changes: dict[Side, list[Fault]], means: _Means
) -> tuple["_Resealing", Transcript]:
    """Datagrams stay as they are, unless the changes need others."""
    with suppress(NoPlaceInRecording):
        resealing = _Resealing(recording, changes, means, keeps_datagrams=True)
        return resealing, resealing.run()
    resealing = _Resealing(recording, changes, means, keeps_datagrams=False)
    return resealing, resealing.run()


def _unfaithful(recording: Analysis) -> Iterator[str]:
    """Say so if even an edit with no change would not give the recorded bytes."""
    same = _resealed(recording, {side: [] for side in SIDES}, _Means())[1]
    for side in SIDES:
        if same.stream(side) != recording.transcript.stream(side):
            yield f"more than the change differs: the {side}'s bytes cannot all be reproduced"


class _Plan(AsRecorded):
    def example(self, kind: type[m.Message]) -> m.Message | None:
        return example(kind, self.side, self.conversation.handshake, Profile(seed=SEED))


class _Resealing:
    """One attempt."""

    def __init__(
        self,
        recording: Analysis,
        changes: dict[Side, list[Fault]],
        means: _Means,
        keeps_datagrams: bool,
    ) -> None:
        self.recording, self.rekeyed, self._keys = recording, means.rekeyed, list(means.keys)
        self._seed = means.seed
        self._faults = {side: Faults(changes[side]) for side in SIDES}
        self._ending: str | None = None
        self._transport, self._keeps_datagrams = (
            recording.conversation.first.transport,
            keeps_datagrams,
        )
        self._recorded_link = kind = RECORDED_LINKS.get(self._transport.name)
        self.script = RecordedSteps(recording, kind.is_step) if kind else RecordedSteps(recording)
        for entry in RecordedSteps(recording).entries if kind else ():
            if entry.is_undecrypted:
                self._copy_of(entry)  # which raises, unless all such are to be copied
        self.script.steps = list(map(self._step, self.script.steps, self.script.entries))
        self._values = {side: KeptValues(side, self._keys, recording, means.seed) for side in SIDES}
        kept, known = RecordedSecrets(recording), recording.conversation.keys.keyring
        self.conversation = Conversation(
            Keyring(kept, *self._values.values(), known), self._transport
        )
        kept.conversation, self._made_up = self.conversation, kept.made_up
        for side, values in self._values.items():
            values.conversation, values.identity = self.conversation, self._identity(side)

    def _identity(self, side: Side) -> Identity | None:
        """What faults sign with, if the side has just one certificate and we have its key."""
        leaves = set()
        with suppress(DecodeError, Unsupported):
            for sent in (step.message for step in self.script.steps if step.sender == side):
                packed = sent if isinstance(sent, m.CompressedCertificate) else None
                match compression.decompress(packed) if packed else sent:
                    case m.Certificate(certificate_list=[leaf, *_]):
                        leaves.add(leaf.cert_data)
            if len(leaves) == 1 and (key := self._values[side].key_for(public_key_of(*leaves))):
                return Identity(tuple(leaves), key)
        return None

    @property
    def sides_without_key(self) -> set[Side]:
        return {side for side in SIDES if self._values[side].lacks_key}

    def _step(self, step: Step, entry: Entry) -> Step:
        if step.is_undecrypted:
            return Step(step.sender, BrokenRecord, BrokenRecord(self._copy_of(entry)))
        if isinstance(packed := step.message, m.CompressedCertificate):
            with suppress(DecodeError):
                plain = compression.decompress(packed)
                if (changed := self._certificate(step.sender, plain)) != plain:
                    return step._replace(message=compression.compress(changed, packed.algorithm))
        elif isinstance(step.message, m.Certificate):
            return step._replace(message=self._certificate(step.sender, step.message))
        return step

    def _copy_of(self, entry: Entry) -> bytes:
        """With no secret at all, the protected records can at least stay as they are."""
        if self.recording.keylog:
            raise Error(
                f"{self.recording.transcript.path}:{entry.line}: this record cannot be opened, and"
                " so cannot be sealed again; `tlsreplay verify` says why"
            )
        record = entry.event.fragments[0].record
        return self.recording.transcript.stream(entry.sender)[record.start : record.end]

    def _certificate(self, side: Side, message: m.Certificate) -> m.Certificate:
        kinds = certificate_faults_of(self._faults[side].all)
        if not message.certificate_list or not (kinds or side in self.rekeyed):
            return message
        leaf, *rest = message.certificate_list
        if kinds:
            identity = next(minted(side, Profile(seed=self._seed), leaf.cert_data, kinds))
            key, (der, *others) = identity.key, identity.chain
            rest = [
                m.CertificateEntry(other, None if leaf.extensions is None else ())
                for other in others
            ]
        else:
            key = _key_like(side, _key_in(leaf.cert_data))
            key_info = key.public_key().public_bytes(
                Encoding.DER, PublicFormat.SubjectPublicKeyInfo
            )
            der = with_public_key(leaf.cert_data, key_info)
        self._keys.append(key)
        leaf = leaf.replace(cert_data=der).without("delegated_credential")
        return message.replace(certificate_list=(leaf, *rest))

    def run(self) -> Transcript:
        plans = {side: _Plan(side, self.script, self.conversation) for side in SIDES}
        endpoints = {side: self._endpoint(side, plans[side]) for side in SIDES}
        chunks = list(self.script.prelude)
        for side, _ in groupby(step.sender for step in self.script.steps):
            plans[side].take_turn()
            chunks += _turn(endpoints[side], endpoints[peer_of(side)])
            if endpoints[side].is_stalled or endpoints[side].state != "waiting":
                why = endpoints[side].failure or "nothing can follow the change"
                self._ending = f"the conversation ends sooner than before: {why}"
                break
        links = {s: e.link for s, e in endpoints.items() if isinstance(e.link, RecordedLink)}
        if links:
            chunks = _in_recorded_order(self.recording.transcript.flows, links)
        self._check_applied()
        if self._transport.has_datagrams:
            return Transcript.from_datagrams(chunks, self.conversation.keylog())
        text_after = (entry for entry in self.recording.report.messages if entry.follows_tls)
        chunks += ((entry.sender, entry.message.encode()) for entry in text_after)
        return Transcript.from_chunks(chunks, self.conversation.keylog())

    def _endpoint(self, side: Side, plan: AsRecorded) -> Endpoint:
        tolerance = Tolerance(faulty_side=side, obsolete=True)
        values, faults = self._values[side], self._faults[side]
        arguments = self.conversation, side, LinkSettings(values.with_nonce_and_padding)
        if self._recorded_link and self._keeps_datagrams:
            events = [entry.event for entry in self.recording.report.messages]
            link: Link = self._recorded_link(*arguments, events)
        else:
            link = link_for(*arguments)
        return Endpoint(link, plan, values, tolerance, faults)

    def _check_applied(self) -> None:
        """A change that was given to both sides has to apply to one of them."""
        each = self._faults.values()
        applied = {f.spec for faults in each for f in faults.all if f not in faults.unapplied}
        for fault in (fault for faults in each for fault in faults.unapplied):
            if fault.spec not in applied:
                raise Error(fault.never_applied().replace("the fault", "the change", 1))

    def notes(self) -> Iterator[str]:
        for side in sorted(self.rekeyed, reverse=True):
            yield (
                f"replaced the {side}'s certificate with a copy that holds a test key, because the"
                " change needs a new signature and the private key is unknown; a library that"
                " checks certificates refuses the copy (--seed or --key gives the key)"
            )
        if not self._keeps_datagrams:
            yield "put the messages into new datagrams, since the change does not fit the old ones"
        if self._ending:
            yield self._ending
        if self._has_copied:
            yield "copied the protected records as they were, because their secrets are unknown"

    @property
    def _has_copied(self) -> bool:
        return any(step.is_undecrypted for step in RecordedSteps(self.recording).steps)

    def not_derived(self) -> Iterator[str]:
        """Each reason why a library would compute other values than the result has."""
        old, new = self.recording.conversation.first, self.conversation.first
        if self._has_copied:
            is_same = bytes(old.transcript) == bytes(new.transcript)
            if not (is_same and self.recording.transcript.is_derived):
                yield "those records no longer fit the handshake before them (--keylog opens them)"
        elif has_stale_secret(self.recording, self.conversation):
            how = (
                "made up secrets for the new suite's hash"
                if self._made_up
                else "kept the recorded secrets"
            )
            yield f"{how}, because deriving new ones needs a private key (--seed or --key gives it)"
        problems = (p for entry in self.recording.report.messages for p in entry.event.problems)
        has_binder = any(problem.topic is Topic.UNKNOWN_PSK for problem in problems)
        if has_binder and old.client_hello != new.get(CLIENT, m.ClientHello):
            yield "kept a binder that no longer fits the hello, because its PSK is unknown"


def _turn(endpoint: Endpoint, peer: Endpoint) -> Iterator[tuple[Side, bytes]]:
    """A side's messages, and between them any acknowledgement that it has to wait for."""
    is_blocked = True
    while is_blocked:
        endpoint.receive(b"", 0)
        yield from ((endpoint.side, data) for data in endpoint.to_send(0))
        is_blocked = bool(endpoint.link.blocked_on)
        endpoint.link.assume_received(peer.link)
        peer.send_owed()
        yield from ((peer.side, data) for data in peer.to_send(0))


def _in_recorded_order(
    flows: Sequence[Flow], links: dict[Side, RecordedLink]
) -> list[tuple[Side, bytes]]:
    if any(link.unsent for link in links.values()):
        raise NoPlaceInRecording
    datagrams = {side: iter(link.datagrams(flows)) for side, link in links.items()}
    chunks = ((flow.sender, next(datagrams[flow.sender])) for flow in flows if flow.data)
    return [chunk for chunk in chunks if chunk[1]]


def _key_in(certificate: bytes) -> PublicKey:
    return raw_public_key(certificate) if is_key_info(certificate) else public_key_of(certificate)


def _key_like(side: Side, public: PublicKey, seed: str = SEED) -> Any:
    if public.kind in ("DSA", "DH"):
        raise Error(f"the change needs a new signature by the {side}'s {public} key: pass --key")
    return seeds.private_key(seed, side, public.kind, public.curve)


def seeded_keys(recording: Analysis, seed: str) -> Iterator[Any]:
    """The keys that its certificates have, if our own sides made it with this seed."""
    for side in SIDES:
        with suppress(Error, Unsupported):
            if public := recording.conversation.first.readable_key(side):
                yield _key_like(side, public, seed)
