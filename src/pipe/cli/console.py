"""What the command prints: results on stdout, everything else on stderr. Text is never read as markup."""

from rich.console import Console

from pipe.errors import PipeError

EXPECTED = (PipeError, OSError, MemoryError)  # these get one message, and no traceback

results = Console(markup=False, emoji=False, highlight=False)
messages = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None) -> None:
    messages.print(text, style=style, soft_wrap=True)


def complain(error: BaseException) -> None:
    say(f"error: {str(error) or type(error).__name__}", "red")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
