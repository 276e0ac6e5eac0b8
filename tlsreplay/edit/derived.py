"""Whether a library that derives the secrets of an edited conversation gets those that seal it."""

from tlsreplay.analysis.verify import Analysis
from tlsreplay.crypto.steps import Step
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.protocol.keys.secrets import Secret


def has_stale_secret(recording: Analysis, edited: Conversation) -> bool:
    """Whether records are sealed under a recorded secret, though the change gives another."""
    before = recording.conversation.keys.secrets
    for key, secret in edited.keys.secrets.items():
        derivation = _derivation(secret)
        if not secret.proven or not derivation or derivation.known == secret.proven.value:
            continue
        old = _derivation(before[key]) if key in before else None
        if not old or not recording.transcript.is_derived or not _is_same(old, derivation):
            return True
    return False


def _derivation(secret: Secret) -> Step | None:
    return secret.step().inputs.get("derivation")


def _is_same(old: Step, new: Step) -> bool:
    """Two values that are unknown are equal if they come from the same inputs in the same way."""
    if old.known is not None and new.known is not None:
        return old.value == new.value
    if (old.operation, old.inputs.keys()) != (new.operation, new.inputs.keys()):
        return False
    return all(_is_same(step, new.inputs[name]) for name, step in old.inputs.items())
