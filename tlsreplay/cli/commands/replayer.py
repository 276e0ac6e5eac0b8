from importlib.resources import files

import click

_SOURCES = {"mbedtls": "replay.c", "go": "replay.go"}


@click.command("replayer")
@click.argument("library", type=click.Choice(list(_SOURCES)))
def command(library: str) -> int:
    """Print a program that replays a saved run of `check` offline.

    It is one file to copy into a test suite. It is also the peer, with fixed randomness and a fixed
    clock, from which `check --seed --save` records that run. Its first lines say how to use it.

    \b
      tlsreplay replayer mbedtls
      tlsreplay replayer go
    """
    click.echo((files("tlsreplay") / "replayers" / _SOURCES[library]).read_bytes(), nl=False)
    return 0
