"""Printing results as the Markdown tables of docs/."""

from collections.abc import Sequence

from tabulate import tabulate


def print_table(headers: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
    """Print a table without column padding. Floats get three decimals, and strings are printed unchanged."""
    cells = [[f"{value:.3f}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    table = tabulate(cells, list(map(str, headers)), "github", stralign=None, disable_numparse=True)
    print(table, end="\n\n", flush=True)
