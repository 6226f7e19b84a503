"""Hugging Face Hub ids, and the Hub client's exceptions as one-line errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import errors

from spcnet.errors import SPCNetError

LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"


def is_hub_id(name: str | Path) -> bool:
    """Whether `name` is USER/REPO or USER/REPO@REVISION. A `Path` is always a path."""
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", name, re.ASCII))


def describe_http_error(error: errors.HfHubHTTPError) -> str:
    """Return the cause and its remedy. Only a temporary failure advises a retry."""
    status, reason = error.response.status_code, " ".join((error.server_message or "no reason given").split())
    match error:
        case errors.RevisionNotFoundError():
            return "no such revision; give a branch, a tag or a commit of that repo"
        case errors.GatedRepoError():  # A subclass of the next.
            return f"the repo is gated; request access on its Hub page, then {LOGIN_HINT}"
        case errors.RepositoryNotFoundError():
            return (
                "no such directory, and no such Hub repo that you may read; "
                f"check the name, and for a private repo {LOGIN_HINT}"
            )
    remedies = {
        401: f"the Hub does not accept the token; {LOGIN_HINT}",
        402: f"the Hub requires a paid plan for this ({reason}); upgrade the account, or use another one",
        403: f"the Hub denied permission ({reason}); check the name and the token's permissions",
    }
    retry_hint = "; try again later" if status in (408, 429) or status >= 500 else ""
    return remedies.get(status, f"the Hub answered {status} ({reason}){retry_hint}")


@contextmanager
def translate_hub_errors(name: str) -> Iterator[None]:
    """Re-raise the Hub client's exceptions as `SPCNetError`s about the repo `name`."""
    try:
        yield
    except errors.LocalTokenNotFoundError as error:
        raise SPCNetError(f"no Hub token; {LOGIN_HINT}") from error
    except errors.HFValidationError as error:
        raise SPCNetError(f"{name} is not a valid Hub id; give it as USER/REPO") from error
    except errors.HfHubHTTPError as error:
        raise SPCNetError(f"{name}: {describe_http_error(error)}") from error
    except errors.LocalEntryNotFoundError as error:
        # A download reports most HTTP errors as a cache miss.
        if isinstance(error.__cause__, errors.HfHubHTTPError):
            raise SPCNetError(f"{name}: {describe_http_error(error.__cause__)}") from error
        raise SPCNetError(
            f"{name}: no such directory or cached copy, and the Hub is unreachable; "
            "check the name and the connection"
        ) from error
    except (httpx2.TransportError, ConnectionError) as error:
        raise SPCNetError(f"{name}: the Hub is unreachable; check the connection") from error
    except ValueError as error:
        # A commit raises a plain ValueError: one heading line, then a list of the Hub's reasons.
        if isinstance(error, SPCNetError) or not isinstance(error.__cause__, errors.BadRequestError):
            raise
        reasons = "; ".join(line.removeprefix("- ") for line in str(error).splitlines()[1:])
        raise SPCNetError(
            f"{name}: the Hub rejected the metadata of README.md ({reasons or 'no reason given'}), "
            "so no file was uploaded"
        ) from error
