"""Publish a model, the TCC dataset or a Space on the Hugging Face Hub."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from spcnet.command import CommandParser


def run_model_command(options: Namespace) -> None:
    from .models import push_model

    push_model(options.directory, options.repo, options.public, options.dry_run)


def run_dataset_command(options: Namespace) -> None:
    from .dataset import push_dataset

    push_dataset(options.directory, options.repo, options.with_images, options.public, options.dry_run)


def run_space_command(options: Namespace) -> None:
    from .space import push_space

    push_space(options.repo, options.model, options.hardware, options.public, options.dry_run)


def add_destination_arguments(parser: ArgumentParser, metavar: str) -> None:
    parser.add_argument("repo", metavar=metavar)
    parser.add_argument(
        "--public", action="store_true", help="make a new repo public (it is private otherwise)"
    )
    parser.add_argument(
        "--dry-run",
        nargs="?",
        const=Path("dry-run"),
        type=Path,
        metavar="DIR",
        help="write the files to this directory (%(const)s), and upload nothing",
    )


def main(argv: list[str] | None = None, prog: str | None = None) -> int:
    """`prog` is the command that precedes `argv`, for help and error messages."""
    parser = CommandParser(prog=prog or f"python -m {__package__}", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    model = commands.add_parser("model", help="upload weights, config and a model card")
    model.set_defaults(run=run_model_command)
    model.add_argument("directory", metavar="DIRECTORY", help="a model directory, or a bundled name")
    add_destination_arguments(model, "USER/REPO")

    dataset = commands.add_parser("dataset", help="upload the TCC dataset's card")
    dataset.set_defaults(run=run_dataset_command)
    dataset.add_argument(
        "directory", type=Path, metavar="DIRECTORY", help="what `python -m spcnet.training tcc` wrote"
    )
    dataset.add_argument("--with-images", action="store_true", help="upload the images and outlines too")
    add_destination_arguments(dataset, "USER/REPO")

    space = commands.add_parser("space", help="upload a Space that serves the page")
    space.set_defaults(run=run_space_command)
    add_destination_arguments(space, "USER/SPACE")
    space.add_argument(
        "--model", action="append", required=True, metavar="USER/REPO[@REVISION]", help="may be repeated"
    )
    space.add_argument(
        "--hardware", help="such as cpu-basic or t4-small (a new Space gets the free zero-a10g)"
    )
    return parser.run(argv)


if __name__ == "__main__":
    sys.exit(main())
