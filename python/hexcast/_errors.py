from typing import Any


class Error(Exception):
    """What went wrong, and what to do about it. For a request, `body` is the error as its route would send it."""

    def __init__(self, cause: str, remedy: str, body: dict[str, Any] | None = None) -> None:
        super().__init__(cause, remedy, body)
        self.cause, self.remedy, self.body = cause, remedy, body

    def __str__(self) -> str:
        return f"{self.cause}\n  remedy: {self.remedy}"


class BadArgument(Error, ValueError):
    """A closed model is one too."""


class TooLong(BadArgument):
    """The prompt does not fit the context."""


class Busy(Error):
    """The model is in the middle of a call that cannot run beside this one."""


class Cancelled(Error):
    """Another thread has cancelled the request, or closed the model."""
