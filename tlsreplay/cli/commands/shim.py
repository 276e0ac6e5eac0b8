import click

from tlsreplay.shim.install import run_with_stand_in


@click.command("shim", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--openssl-version",
    metavar="PREFIX",
    default="OpenSSL 1.1.1",
    show_default=True,
    help="How the stand-in's version line starts.",
)
@click.option("--seed", metavar="TEXT", default="shim", help="Derive all randomness from this.")
def command(words: tuple[str, ...], openssl_version: str, seed: str) -> int:
    """Run COMMAND with a repeatable stand-in for `openssl`.

    The exit code is COMMAND's.

    \b
      tlsreplay shim -- go test crypto/tls -update
    """
    return run_with_stand_in(words, openssl_version, seed)
