"""Fitting the scenarios to an application, which insists on its own protocol or key."""

from collections.abc import Iterator, Mapping
from typing import Any

from tlsreplay.double.options import flag
from tlsreplay.double.profile import psk_suites, suite_named
from tlsreplay.double.scenarios import Setup

_USUAL_PROTOCOL = "http/1.1"  # the one that the scenarios name


def combined(setup: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a double, from a scenario's and the user's."""
    options = {**setup, **given}
    if setup.get("psks") == {}:
        del options["psks"]
    if "alpn" in setup and "alpn" in given:
        lists = (given["alpn"] if name == _USUAL_PROTOCOL else [name] for name in setup["alpn"])
        options["alpn"] = list(dict.fromkeys(name for names in lists for name in names))
    if "cipher" in setup and "psks" in options:
        names = (each for name in setup["cipher"] for each in _with_psk(name))
        options["cipher"] = list(dict.fromkeys(names))
    return options


def without_psk(setup: Setup) -> Setup:
    """For a double that leaves the user's PSK out."""
    return setup._replace(options=setup.options | {"psks": {}})


def as_words(options: Mapping[str, Any]) -> Iterator[str]:
    """Those options on a command line."""
    for name, value in options.items():
        if name == "psks":
            for identity, key in value.items():
                yield from ("--psk", f"{identity}:{key.hex()}")
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            yield flag(name)
            if isinstance(item, bytes):
                yield item.decode("latin-1").encode("unicode_escape").decode()
            elif item is not True:
                yield item


def _with_psk(name: str) -> list[str]:
    """The PSK suites with that suite's cipher. ECDHE is only the scenarios' usual choice."""
    suite = suite_named(name)
    if not suite.authentication:
        return [name]
    exchanges = ("ECDHE", "DHE", "") if suite.key_exchange == "ECDHE" else (suite.key_exchange,)
    fitting = (s for s in psk_suites() if s.cipher == suite.cipher and s.key_exchange in exchanges)
    return [each.name for each in fitting] or [name]
