"""The line that a run prints when it ends."""

from pathlib import Path
from typing import Any


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_summary(
    records: list[dict[str, Any]], other_records: list[dict[str, Any]], failure_count: int, output_path: Path
) -> str:
    """`records` are this run's image records, and `other_records` the rest of the directory's."""
    cell_count = sum(record["cells"] for record in records)
    summary = f"{format_count(cell_count, 'cell')} in {format_count(len(records), 'image')}"
    if diameters := sorted({round(record["diameter_px"]) for record in records if record["cells"]}):
        summary += f", at the scale of --diameter {diameters[0]}"
        summary += f" to {diameters[-1]}" if len(diameters) > 1 else ""
    summary += f"; {failure_count} failed" if failure_count else ""
    summary += f". Results are in {output_path}"
    if other_records:
        summary += f", with {format_count(len(other_records), 'image')} from other runs"
    if len(configurations := set(map(get_configuration, records + other_records))) > 1:
        summary += f". It mixes {len(configurations)} combinations of model and settings; see run.json"
    return summary


def get_configuration(record: dict[str, Any]) -> tuple[Any, ...]:
    """The model and the settings, without those that describe the image."""
    settings = record["settings"]
    names = sorted(settings.keys() - {"page", "pixel_size", "diameter"})
    return record.get("model_digest"), *((name, settings[name]) for name in names)
