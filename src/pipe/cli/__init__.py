"""The `pipe` command."""

import sys

from pipe.cli.commands import app
from pipe.cli.console import EXPECTED, complain

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    try:
        app(arguments, prog_name="pipe")
    except EXPECTED as error:
        complain(error)
        sys.exit(1)
