"""Uploading a set of files in one commit or, in a dry run, writing them to a directory."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, hf_hub_download
from huggingface_hub.errors import RepositoryNotFoundError

from spcnet.errors import SPCNetError
from spcnet.io.hub_errors import is_hub_id, translate_hub_errors

from .tokens import can_create_repo, can_write_repo


@dataclass(frozen=True)
class Upload:
    repo: str
    repo_type: str
    """model, dataset or space."""
    files: dict[str, bytes]
    managed_patterns: list[str]
    """Files in the repo that match one of these are deleted, unless they are in `files`."""
    marker_file: str
    """The file that identifies an earlier SPCNet upload."""
    create_options: dict[str, Any] = field(default_factory=dict)
    default_files: dict[str, bytes] = field(default_factory=dict)
    """Uploaded only if the repo lacks them, so that the owner's version stays."""


def check_repo_id(repo: str) -> None:
    if not is_hub_id(repo) or "@" in repo:
        raise SPCNetError(f"{repo} is not a valid Hub id; give it as USER/REPO")


def list_repo_files(repo: str, repo_type: str) -> list[str] | None:
    try:
        return [
            name for name in HfApi().list_repo_files(repo, repo_type=repo_type) if name != ".gitattributes"
        ]
    except RepositoryNotFoundError:
        return None


def list_destination_files(repo: str, repo_type: str, marker_file: str) -> list[str] | None:
    """Return the files in `repo`, or None if it does not exist yet.

    Raises if the token cannot write there, or if the repo has other content: files without `marker_file`.
    """
    check_repo_id(repo)
    with translate_hub_errors(repo):
        identity = HfApi().whoami(token=True)
        existing_files = list_repo_files(repo, repo_type)
        if not (
            can_create_repo(identity, repo) if existing_files is None else can_write_repo(repo, repo_type)
        ):
            raise SPCNetError(
                f"{repo}: the token of {identity['name']} may not write there; "
                "check the name, and use a token with write access to it"
            )
        if (
            existing_files
            and marker_file not in existing_files
            and (existing_files != ["README.md"] or has_custom_card(repo, repo_type))
        ):
            raise SPCNetError(f"{repo} holds another kind of {repo_type}; choose another name")
    return existing_files


def has_custom_card(repo: str, repo_type: str) -> bool:
    """Whether README.md has more than the Hub's website generates: front matter, and one line for a Space."""
    text = Path(hf_hub_download(repo, "README.md", repo_type=repo_type)).read_text("utf-8", "replace")
    body = re.sub(r"\A\s*---.*?\n---", "", text, flags=re.DOTALL).strip()
    return bool(body) and not re.fullmatch("Check out the configuration reference at \\S+", body)


def publish_upload(
    upload: Upload,
    public: bool,
    dry_run_directory: Path | None,
    before_commit: Callable[[], None] | None = None,
) -> None:
    """`before_commit` runs once the repo exists, and never in a dry run."""
    check_repo_id(upload.repo)
    if dry_run_directory:
        write_dry_run(upload, dry_run_directory)
        return
    existing_files = list_destination_files(upload.repo, upload.repo_type, upload.marker_file) or []
    files = upload.files | {
        name: content for name, content in upload.default_files.items() if name not in existing_files
    }
    stale_files = [
        name
        for name in existing_files
        if name not in files and any(fnmatch(name, pattern) for pattern in upload.managed_patterns)
    ]
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, content) for name, content in files.items()),
        *(CommitOperationDelete(name) for name in stale_files),
    ]
    api, repo_arguments = HfApi(), dict[str, Any](repo_id=upload.repo, repo_type=upload.repo_type)
    with translate_hub_errors(upload.repo):
        url = api.create_repo(**repo_arguments, private=not public, exist_ok=True, **upload.create_options)
        if before_commit:
            before_commit()
        commit = api.create_commit(
            **repo_arguments, operations=operations, commit_message=f"Upload the SPCNet {upload.repo_type}"
        )
        is_private = api.repo_info(**repo_arguments).private
    removed = f", and removed {', '.join(stale_files)}" if stale_files else ""
    visibility = "private" if is_private else "public"
    print(f"Uploaded {len(files)} files to {url} ({visibility}) at {commit.oid}{removed}")
    if public and is_private:
        print("--public applies to new repos only; change this one in its settings on the Hub")


def write_dry_run(upload: Upload, directory: Path) -> None:
    if directory.exists() and any(directory.iterdir()):
        raise SPCNetError(f"{directory} is not empty; give --dry-run another directory")
    files = upload.files | upload.default_files
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    print(f"Wrote the {len(files)} files for {upload.repo} to {directory}, and uploaded nothing")
