"""Which ECH keys a server has and which ECHConfig a client uses, by its options and recording."""

from functools import cache

from tlsreplay.crypto import hpke
from tlsreplay.double.profile import Profile
from tlsreplay.endpoint.script import RecordedSteps
from tlsreplay.errors import UsageError
from tlsreplay.keyring.echkeys import read_ech_configs
from tlsreplay.keyring.keyring import EchKey
from tlsreplay.pki import seeds
from tlsreplay.protocol.keys.ech import is_supported
from tlsreplay.protocol.state import Handshake
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire import ech
from tlsreplay.wire import messages as m
from tlsreplay.wire.registry import TLS13

PUBLIC_NAME = b"public.example"


def with_ech(side: Side, profile: Profile, script: RecordedSteps | None) -> Profile:
    """The profile's `ech_keys` are at first those of --key. Raises UsageError."""
    h = script.handshake if script else None
    if profile.ech_config_file and profile.ech_grease:
        raise UsageError("--ech-grease is for a client that has no --ech-config")
    is_wanted = profile.ech or profile.ech_config_file or profile.ech_grease
    if is_wanted and not _speaks_tls13(side, profile, script):
        raise UsageError(f"ECH needs TLS 1.3, which this {side} does not speak")
    if side == SERVER:
        if profile.ech or (h and h.uses_inner_hello):
            return profile._replace(ech_keys=profile.ech_keys or (minted_key(profile.seed),))
        sent_retry_configs = h and h.server_extensions.has(ech.NAME)
        speaks_ech = sent_retry_configs if h else _speaks_tls13(side, profile, script)
        return profile if speaks_ech else profile._replace(ech_keys=())
    return profile._replace(ech_keys=(), ech_config=_client_config(profile, h))


def _client_config(profile: Profile, recorded: Handshake | None) -> ech.ConfigContents | None:
    if path := profile.ech_config_file:
        configs = read_ech_configs(path)
    elif profile.ech_grease:
        return None
    elif recorded and recorded.ech:
        configs = [recorded.ech.secret.config]
    elif profile.ech:
        configs = [key.config for key in profile.ech_keys or [minted_key(profile.seed)]]
    else:
        return None
    if config := next(filter(_is_usable, configs), None):
        return config
    raise UsageError(
        f"{path or 'ECH'}: each ECHConfig has a version, KEM, public key, cipher suites or"
        " mandatory extension that is not supported"
    )


def _speaks_tls13(side: Side, profile: Profile, script: RecordedSteps | None) -> bool:
    if not script:
        return TLS13 in profile.versions(side)
    hello = script.handshake.get(CLIENT, m.ClientHello)
    return script.handshake.is_tls13 if side == SERVER else bool(hello and TLS13 in hello.versions)


def _is_usable(config: ech.ConfigContents) -> bool:
    """RFC 9849 §4.2 and §6.1."""
    try:
        hpke.KEMS[config.kem_id].encapsulate(config.public_key, bytes)
    except (KeyError, ValueError):
        return False
    has_suite = any(map(is_supported, config.cipher_suites))
    return has_suite and not config.has_mandatory_extension


@cache
def minted_key(seed: str | None) -> EchKey:
    """With no seed, one for the whole process, as the CA is."""
    private = seeds.derive(seed, "key/ECH", 32)
    public = hpke.KEMS[ech.MANDATORY_KEM].key_pair(private).public
    suites = (ech.MANDATORY_SUITE,)
    config = ech.ConfigContents(public[0], ech.MANDATORY_KEM, public, suites, 0, PUBLIC_NAME, ())
    return EchKey(config, private)
