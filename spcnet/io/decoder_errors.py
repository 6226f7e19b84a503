"""Translating the exceptions of codecs, each of which has its own types."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spcnet.errors import SPCNetError

ALLOCATION_FAILURE = re.compile(
    r"out of memory|insufficient memory|not enough memory|allocate memory|failed to allocate|"
    r"memory allocation|MEM_ERROR|MEMORY_ERROR|can't start new thread",
    re.IGNORECASE,
)


@contextmanager
def translate_decoder_errors(prefix: str = "") -> Iterator[None]:
    """Raise `MemoryError` for a failed allocation, else an `SPCNetError` that starts with `prefix`."""
    try:
        yield
    except (SPCNetError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SPCNetError(f"{prefix}{error.strerror}") from error
    except Exception as error:
        message = " ".join(str(error).split())
        if ALLOCATION_FAILURE.search(message):
            raise MemoryError(message) from error
        raise SPCNetError(f"{prefix}the image is truncated or damaged ({message})") from error
