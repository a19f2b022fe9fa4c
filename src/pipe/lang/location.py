"""Where in the user's program a call was made."""

import inspect
import os

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def user_location() -> str:
    """`file:line` of the nearest caller outside this package."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def short_location(location: str) -> str:
    """Leaves out the folder, for a message that may go into an export."""
    return os.path.basename(location)
