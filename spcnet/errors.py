"""The exception for invalid input, and its one-line formatting."""


class SPCNetError(ValueError):
    """Invalid input. The message is one line that names the cause."""


class SPCNetWarning(UserWarning):
    """A reason to doubt a result. `Cells.warnings` has the same text."""


def format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
