"""Running `spcnet segment`, and reading its outputs."""

import csv
import json
from pathlib import Path

from spcnet.cli import main


def run_segment(*arguments):
    return main(["segment", *map(str, arguments)])


def read_table(output_directory):
    with Path(output_directory, "cells.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_run_record(output_directory):
    return json.loads(Path(output_directory, "run.json").read_bytes())
