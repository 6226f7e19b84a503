"""Recognising a dataset's splits by the names of its directories and files."""

import re
from collections.abc import Iterable

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation"},
    "test": {"test", "testing"},
}
SPLITS = tuple(SPLIT_WORDS)


def extract_words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in re.findall(r"[^\W\d_]+|\d+", name.casefold())}


def find_splits(names: Iterable[str]) -> list[str]:
    """The splits that `names` mention, as "val2017" and "instances_train" do, in the order of `SPLITS`."""
    words = extract_words(names)
    return [split for split, split_names in SPLIT_WORDS.items() if words & split_names]
