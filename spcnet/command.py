"""The parser and the messages of every command. Invalid input gives one line and a non-zero exit status."""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NoReturn

from spcnet.errors import SPCNetError, SPCNetWarning, format_error

MAX_LISTED_NAMES = 3


def print_warnings(warnings_by_name: Mapping[str, Iterable[str]]) -> None:
    """Print one line on stderr for each distinct warning, with the names of the images that have it."""
    names_by_warning = defaultdict(list)
    for name, image_warnings in warnings_by_name.items():
        for warning in image_warnings:
            names_by_warning[warning].append(name)
    for warning, names in names_by_warning.items():
        subject = ", ".join(names[:MAX_LISTED_NAMES])
        if len(names) > MAX_LISTED_NAMES:
            subject += f" and {len(names) - MAX_LISTED_NAMES} more"
        print(f"spcnet: {subject}: {warning}", file=sys.stderr)


class CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")

    def run(self, arguments: list[str] | None) -> int:
        """Call the `run` default of the chosen subcommand, and return the exit status."""
        options = self.parse_args(arguments)
        try:
            # The commands print `Cells.warnings` themselves, grouped by image.
            with warnings.catch_warnings(action="ignore", category=SPCNetWarning):
                return int(options.run(options) or 0)
        except (SPCNetError, OSError) as error:
            print(f"{self.prog}: {format_error(error)}", file=sys.stderr)
            return 1
        except MemoryError:
            print(f"{self.prog}: out of memory", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print(f"{self.prog}: interrupted", file=sys.stderr)
            return 130
