"""A conversation's secrets as the lines of a key log."""

from tlsreplay.formats.keylog import KeyLogEntry
from tlsreplay.protocol.keys.schedule import Keys
from tlsreplay.protocol.state import Handshake


def standard_entries(first: Handshake, keys: Keys, contradicted: bool) -> list[KeyLogEntry]:
    secrets = [s for s in keys.secrets.values() if s.client_random]
    secrets = [s for s in secrets if contradicted or not s.is_contradicted]
    lines = [KeyLogEntry(s.label, s.client_random, s.known.value) for s in secrets if s.known]
    if not (offer := first.ech):
        return lines
    random, (config, shared) = offer.outer.random, offer.secret
    # A tool that does not open inner hellos looks for the secrets under the outer random.
    copies = [line._replace(client_random=random) for line in lines]
    return list(
        dict.fromkeys(
            [
                KeyLogEntry("ECH_SECRET", random, shared),
                KeyLogEntry("ECH_CONFIG", random, config.encode()),
                *lines,
                *(copies if first.uses_inner_hello else ()),
            ]
        )
    )
