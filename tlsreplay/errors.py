"""The errors that reach a user. Each one's text names the cause and the place."""


class Error(Exception):
    """The base of every error that tlsreplay raises on purpose."""


class UsageError(Error, ValueError):
    """An option, or a file that an option names, cannot be used."""


class FormatError(Error, ValueError):
    """A file is not a whole transcript, key log, manifest or capture."""

    def __init__(self, reason: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(reason, path, line)
        self.reason, self.path, self.line = reason, path, line

    def __str__(self) -> str:
        if self.path is None:
            return f"line {self.line}: {self.reason}" if self.line else self.reason
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.reason}"


class Unsupported(Error):
    """Legal TLS that tlsreplay cannot compute, or will not because it is past a limit."""
