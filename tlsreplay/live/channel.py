"""What the loops need of TCP and of UDP: a channel to one peer, and a listener that gives them."""

import selectors
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Self

from tlsreplay.addresses import Address

BACKLOG = 512
READ_BYTES = 1 << 16

# Sockets or file descriptors, each with the events of `selectors` that it is to be watched for.
Interest = Mapping[socket.socket | int, int]
# Unlike epoll, these take no file descriptor, which may be what a server has run out of.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def wait(interest: Interest, seconds: float) -> bool:
    """Whether any of them became ready in that time."""
    with _Selector() as selector:
        for source, events in interest.items():
            if events:
                selector.register(source, events)
        return bool(selector.select(seconds))


class Closing:
    """A context manager that closes itself."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Channel(Closing):
    """Carries bytes to and from one peer. Only `wait` blocks."""

    ended = False  # nothing more will come from the peer
    is_backed_up = False  # the peer has not yet taken all that was sent

    @property
    def interest(self) -> Interest:
        """What to wait for, if it has a socket of its own."""
        return {}

    def send(self, data: bytes) -> None:
        """A peer that has gone may have left an alert to read, so that is no error."""
        raise NotImplementedError

    def wait(self, seconds: float, others: Interest) -> bool:
        """Whether `read` has work to do, or one of the others is ready."""
        return wait({**self.interest, **others}, seconds)

    def read(self) -> bytes | None:
        """What has come, if anything. Raises Error if there turns out to be no such server."""
        raise NotImplementedError

    def finish(self) -> None:
        """Tell the peer that nothing more is sent, where there is a way to."""

    def reset(self) -> None:
        """Have `close` break the connection off, where there is a way to."""


class Listener(Closing):
    """The channels that it has given stay open when it is closed."""

    def __init__(self, sock: socket.socket) -> None:
        self.address: Address = sock.getsockname()[:2]
        # UDP has no end of stream, but whoever has started a client can tell when it has gone.
        self.has_client_left: Callable[[], bool] = lambda: False
        self.interrupted = threading.Event()

    def accept(self, seconds: float) -> Channel | None:
        """The next client, if one comes in that time."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """From now on `accept` does not wait, on any thread."""
        self.interrupted.set()
