"""The `pipe` command."""

import gc
import sys

from pipe.cli.commands import app
from pipe.cli.console import EXPECTED, complain

__all__ = ["main"]

_ALLOCATIONS_PER_COLLECTION = 20_000


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    # As a command, it spares Python the search for garbage among the modules, both on the way and at exit.
    if arguments is None:
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        app(arguments, prog_name="pipe")
    except EXPECTED as error:
        complain(error)
        sys.exit(1)
