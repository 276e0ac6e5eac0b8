"""A server that withholds TLS, as whoever sits between the two sides can make it seem."""

import re
from collections.abc import Iterable
from functools import partial

from tlsreplay.double.faults.active import Faults
from tlsreplay.double.faults.fault import ONLY_TLS, Fault
from tlsreplay.endpoint.prelude import StarttlsServer
from tlsreplay.endpoint.starttls import Protocol
from tlsreplay.errors import UsageError
from tlsreplay.sides import SERVER, Side

_OFFER = re.compile(rb" STARTTLS|STLS\r\n| AUTH TLS\r\n")


class DenyStarttls(Fault):
    """Answer the request for TLS with an error."""

    syntax = "deny-starttls"
    transports = ONLY_TLS
    usual_subject = "Starttls"
    unapplied = "the client did not ask for TLS"

    @property
    def excludes(self) -> object:
        return self.usual_subject

    def changed(self, protocol: Protocol) -> Protocol:
        return protocol._replace(consent=None)


class HideStarttls(DenyStarttls):
    """Leave TLS out of the capabilities, and deny it to a client that asks all the same."""

    syntax = "hide-starttls"

    def changed(self, protocol: Protocol) -> Protocol:
        def hidden(text: bytes) -> bytes:
            return _OFFER.sub(b"", text.replace(b"250 STARTTLS", b"250 HELP"))

        harmless = {command: hidden(reply) for command, reply in protocol.harmless.items()}
        return protocol._replace(
            consent=None, greeting=hidden(protocol.greeting), harmless=harmless
        )


def check_starttls(faults: Iterable[Fault], side: Side, protocol: Protocol | None) -> None:
    for fault in faults:
        if isinstance(fault, DenyStarttls) and not (protocol and side == SERVER):
            raise UsageError(f"fault {fault}: it is for a server with --starttls")


def server_with(faults: Faults, protocol: Protocol) -> StarttlsServer:
    if not (fault := next((f for f in faults.all if isinstance(f, DenyStarttls)), None)):
        return StarttlsServer(protocol)
    server = StarttlsServer(fault.changed(protocol))
    if isinstance(fault, HideStarttls):  # a client meets that even if it never asks
        server.on_greeting = partial(faults.applied, fault)
    else:
        server.on_denial = partial(faults.applied, fault)
    return server
