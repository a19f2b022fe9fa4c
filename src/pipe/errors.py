"""The errors that `pipe` raises."""


class PipeError(Exception):
    """The base of every error that `pipe` raises."""


class DefinitionError(PipeError):
    """An algorithm has no meaning as written."""


class ScheduleError(PipeError):
    """A schedule cannot be obeyed."""


class BoundsError(PipeError):
    """A call would read outside an input, or go beyond a promised bound."""


class InputError(PipeError):
    """An array, a file, a Param or an option is not what the call takes."""


class LimitError(PipeError):
    """A pipeline or an image is larger than a stated limit."""


class DeviceError(PipeError):
    """A driver is missing or failed. `code` and `name` are the driver's, and `log` is its build log."""

    def __init__(self, message: str, code: int | None = None, name: str | None = None, log: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name
        self.log = log


class UnboundedReadError(DefinitionError, BoundsError):
    """An index has no bound at all, so no input could be large enough."""
