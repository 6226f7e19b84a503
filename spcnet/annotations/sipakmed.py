"""SIPaKMeD's contour files: NAME_cytNN.dat and NAME_nucNN.dat, with one x,y vertex on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spcnet.annotations.document import Annotation, Document, Format, attribute_errors

FILE_NAME = re.compile(r"(.+)_(cyt|nuc)(\d+)\.dat", re.IGNORECASE)


def read_documents(paths: list[Path]) -> Iterator[Document]:
    """A document for each contour. The set outlines only some cells, so no category is fully labelled."""
    for path in sorted(paths):
        match = FILE_NAME.fullmatch(path.name)
        assert match
        image_name, part, number = match.groups()
        with attribute_errors(path, "x,y vertices"):
            rows = [line.split(",") for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
            polygon = np.array([(float(x), float(y)) for x, y in rows]).reshape(-1, 2)
        class_name = "cytoplasm" if part.lower() == "cyt" else "nucleus"
        annotation = Annotation(
            f"contour {path.name}", class_name, [polygon], key=int(number), parent_key=int(number)
        )
        yield Document(
            path, Format.SIPAKMED, (image_name,), [annotation], fully_labelled_categories=frozenset()
        )
