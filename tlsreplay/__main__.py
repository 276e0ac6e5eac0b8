"""The `tlsreplay` process."""

import gc

from tlsreplay.cli import main


def run() -> None:
    # A run allocates much and leaves few cycles; by default the collector takes a fifth of it.
    gc.set_threshold(50_000)
    try:
        main()
    finally:
        gc.freeze()  # or Python would search every object for cycles as it exits


if __name__ == "__main__":
    run()
