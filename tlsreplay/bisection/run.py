"""One run: make sure that both results repeat, search, and make sure again."""

from collections.abc import Iterable
from typing import NamedTuple

from tlsreplay.bisection.changes import Difference
from tlsreplay.bisection.hellos import Part
from tlsreplay.bisection.search import find_cause
from tlsreplay.bisection.server import WORKS, Answer, Inconclusive, Server

_REPEATS = 2


class Bisection(NamedTuple):
    changes: list[str]
    failure: Answer  # to the good hello with those changes


def bisect(server: Server, bad: Part, candidates: Iterable[Part]) -> Bisection:
    """The good hello is the first of `candidates` that works. Raises Inconclusive."""
    failure = server.ask(bad).text
    for good in candidates:
        if (success := server.ask(good)).has_hello:
            break
    _repeat(server, bad, good)
    if success.text == failure:
        later = ". If one fails later, the hello alone is not why" if failure == WORKS else ""
        raise Inconclusive(f"both hellos behave alike: the server {failure}{later}")
    if not success.has_hello or failure == WORKS:
        raise Inconclusive(
            f"the good hello does not work: to it the server {success.text}, and to the bad one it"
            f" {failure}"
        )
    try:
        cause = find_cause(Difference(good, bad), lambda each: server.answer(each).text == failure)
    except OverflowError:
        raise Inconclusive("a list is too long to hold the items of both hellos") from None
    _repeat(server, cause.hello, good)
    answer = server.answer(cause.hello)
    if answer.text != failure:
        raise Inconclusive("the server is unsteady: the changes that were found do not fail")
    return Bisection(cause.changes, answer)


def _repeat(server: Server, failing: Part, working: Part) -> None:
    """Each twice in a row, or a server that fails every other connection would seem steady."""
    for hello in failing, working:
        for _ in range(_REPEATS):
            server.ask(hello)
