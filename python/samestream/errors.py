"""What the package raises."""


class Error(Exception):
    """Any failure of samestream."""


class SqlError(Error):
    """A fault in the job's SQL. Lines and columns count from 1, and are None if it has no one place."""

    def __init__(self, message: str, file: str | None = None, line: int | None = None, column: int | None = None):
        super().__init__(message)
        self.file, self.line, self.column = file, line, column


class UsageError(Error, ValueError):
    """The call asks for something that the job cannot do."""


class JobError(Error, RuntimeError):
    """The job failed while it ran."""


class RejectedRowsWarning(UserWarning):
    """Some rows were set aside, and are missing from the results."""
