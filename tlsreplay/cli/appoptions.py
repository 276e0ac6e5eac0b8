"""The options of `check` that tell the double what an application insists on."""

from typing import Any

from tlsreplay.cli.liveoptions import declared
from tlsreplay.cli.options import Command, psk_option, with_options
from tlsreplay.double.factory import DoubleFactory, make_factory
from tlsreplay.double.options import OPTIONS
from tlsreplay.double.transports import Spoken
from tlsreplay.errors import UsageError
from tlsreplay.sides import CLIENT, Side, peer_of

_HELP = {
    "alpn": "A protocol that the peer insists on, such as h2.",
    "send": "The request that a server needs, or the answer that a client needs.",
    "srtp": "Negotiate this SRTP profile.",
    "prelude": None,
    "starttls": None,
    "sni": "The name to ask a server for, or that a client connects to.",
    "cert": "A certificate for the double, which the peer trusts.",
    "cert_key": None,
}


def app_options(command: Command) -> Command:
    options = {n: OPTIONS[n]._replace(help=text or OPTIONS[n].help) for n, text in _HELP.items()}
    return with_options(command, *map(declared, options, options.values()), psk_option)


def double_options(given: dict[str, Any]) -> dict[str, Any]:
    """Those that every double of the run has."""
    options = {name: given[name] for name in (*_HELP, "psks") if given[name]}
    return options if given["seed"] is None else options | {"seed": given["seed"]}


def plain_double(side: Side, given: dict[str, Any]) -> DoubleFactory:
    """For a peer on `side`. Raises UsageError if the options make no double."""
    return make_factory(peer_of(side), None, **Spoken.by(given).options, **double_options(given))


def check_listen(side: Side, words: tuple[str, ...], given: dict[str, Any]) -> None:
    if given["listen"] and (side != CLIENT or words):
        raise UsageError("--listen is for `check client`, in place of a COMMAND")
    if given["listen"] and (given["jobs"] or 1) > 1:
        raise UsageError("--listen plays one scenario at a time, so it takes no --jobs")
