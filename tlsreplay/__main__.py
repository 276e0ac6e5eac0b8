"""The `tlsreplay` process."""

import gc

from tlsreplay.cli import main


def run() -> None:
    # A run allocates much and leaves few cycles; by default the collector takes a fifth of it.
    gc.set_threshold(50_000)
    main()


if __name__ == "__main__":
    run()
