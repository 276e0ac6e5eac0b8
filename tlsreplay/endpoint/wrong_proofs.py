"""A signature, Finished or binder that is wrong in a recording, which may be the point of it."""

from typing import NamedTuple

from tlsreplay.protocol.keys.schedule import Signed
from tlsreplay.protocol.problems import Problem
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m


class WrongProof(NamedTuple):
    recorded: bytes
    right: bytes = b""  # what it should have been; a signature has no one right value

    def put_in(self, message: m.Message) -> m.Message:
        """The message has its right proof. It gets one that is wrong in the same bits."""
        if isinstance(message, Signed):
            return message.replace(signature=self.recorded)
        if isinstance(message, m.Finished):
            return m.Finished(self._instead_of(message.verify_data))
        if isinstance(message, m.ClientHello) and (psks := message.get(ext.OFFERED_PSKS)):
            binders = self._instead_of(psks.binders[0]), *psks.binders[1:]
            return message.with_extension(ext.OFFERED_PSKS(psks.replace(binders=binders)))
        return message

    def _instead_of(self, new: bytes) -> bytes:
        size = len(self.recorded)
        columns = zip(self.recorded, self.right.ljust(size), new.ljust(size), strict=False)
        return bytes(recorded ^ right ^ now for recorded, right, now in columns)


def wrong_proof(message: m.Message, problems: list[Problem]) -> WrongProof | None:
    for problem in problems:
        if problem.earlier or not problem.is_violation:
            continue
        if isinstance(message, Signed) and problem.kind == "forged":
            if problem.field == "signature":
                return WrongProof(message.signature or b"")
        elif problem.expected and isinstance(message, m.Finished):
            return WrongProof(message.verify_data, problem.expected)
        elif problem.expected and problem.field == "extensions.pre_shared_key.binders.0":
            psks = message.get(ext.OFFERED_PSKS) if isinstance(message, m.ClientHello) else None
            return WrongProof(psks.binders[0], problem.expected) if psks else None
    return None
