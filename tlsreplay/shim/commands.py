"""The stand-in's `s_server` and `s_client`."""

import socket
import sys

from tlsreplay.addresses import format_address, parse_address
from tlsreplay.double.factory import DoubleFactory
from tlsreplay.errors import Error, UsageError
from tlsreplay.live import sockets
from tlsreplay.live.tcp import TcpChannel
from tlsreplay.shim import flags as flag_reader
from tlsreplay.shim import sessionfile
from tlsreplay.shim.call import IDLE_SECONDS, Call, Ended
from tlsreplay.shim.console import Console
from tlsreplay.shim.flags import Flags
from tlsreplay.shim.start import named_files
from tlsreplay.sides import CLIENT, SERVER, Side


def run(call: Call, seed: str, listener: socket.socket | str) -> int:
    """Where a server has no listener, a string says why."""
    arguments = call.arguments
    try:
        for flag, path in named_files(arguments).items():
            if isinstance(reason := call.files[path], str):
                raise UsageError(f"{flag} {path}: {reason}")
        files = {path: data for path, data in call.files.items() if isinstance(data, bytes)}
        if arguments[:1] == ["s_server"]:
            if isinstance(listener, str):
                raise UsageError(listener)
            return _serve(call, flag_reader.parse(SERVER, arguments[1:], files), seed, listener)
        if arguments[:1] == ["s_client"]:
            return _connect(call, flag_reader.parse(CLIENT, arguments[1:], files), seed)
        raise UsageError(f"it offers version, s_server and s_client, not {' '.join(arguments)!r}")
    except Ended:
        raise
    except Exception as error:  # the harness shows the stand-in's output, and not the shim's
        call.complain(error if isinstance(error, Error | OSError) else repr(error))
        return 1


def _factory(side: Side, flags: Flags, seed: str) -> DoubleFactory:
    return DoubleFactory(side, flag_reader.profile_of(side, flags, seed))


def _serve(call: Call, flags: Flags, seed: str, listener: socket.socket) -> int:
    factory = _factory(SERVER, flags, seed)
    chose_port = flags.get("-accept", "").rpartition(":")[2] == "0"
    address = f" {format_address(listener.getsockname())}" if chose_port else ""
    call.write(call.stdout, f"ACCEPT{address}\n")
    for _ in range(int(flags.get("-naccept", sys.maxsize))):
        if not call.wait([listener], IDLE_SECONDS):
            raise Error(f"timed out after {IDLE_SECONDS:g} s waiting for a client to connect")
        listener.settimeout(IDLE_SECONDS)
        Console(call, factory, flags, TcpChannel(listener.accept()[0])).run()
    return 0


def _connect(call: Call, flags: Flags, seed: str) -> int:
    factory = _factory(CLIENT, flags, seed)
    if "-sess_in" in flags:
        factory.sessions.add([sessionfile.read(call.path(flags["-sess_in"]))])
    before, address = factory.sessions.latest, parse_address(flags.get("-connect", "4433"))
    with sockets.dial(address, IDLE_SECONDS) as channel:
        succeeded = Console(call, factory, flags, channel).run()
    if "-sess_out" in flags and (session := factory.sessions.latest or before):
        sessionfile.write(call.path(flags["-sess_out"]), session)
    return 0 if succeeded else 1
