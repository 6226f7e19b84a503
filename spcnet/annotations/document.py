"""The interface of every reader: it parses label files into a `Document` for each image.

Pairing with images, class names, EXIF orientation and rasterisation are left to the shared code.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from spcnet.annotations.masks import Mask
from spcnet.errors import SPCNetError
from spcnet.geometry import Array

COORDINATES_MARKER = "spcnet:coordinates=stored"
"""Marks an export whose coordinates are those of the stored pixels. Version 1 used the upright image's."""
UNCLASSIFIED = "unclassified"
"""The class name of an object that has none."""
ONLY_IMAGE = ""
"""The image name that stands for the only image in the label file's directory."""
IGNORED_REGION = "ignored region"
"""The category of an area that is neither cell nor background."""
MAX_UNPACKED_BYTES = 512 * 2**20
"""The limit for a compressed label file."""


class Format(Enum):
    COCO = auto()
    GEOJSON = auto()
    LABEL_IMAGE = auto()
    NUCLEUS_IMAGE = auto()
    LABELME = auto()
    IMAGEJ = auto()
    SIPAKMED = auto()
    YOLO = auto()
    POINT_TABLE = auto()


class Frame(Enum):
    """Whether coordinates refer to the image before (`STORED`) or after (`UPRIGHT`) its EXIF orientation."""

    STORED = auto()
    UPRIGHT = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Annotation:
    """One object of a label file. It has one of `polygons`, `mask`, `point` and `problem`."""

    location: str
    """Identifies the object in a message, such as "line 3"."""
    class_name: str
    polygons: list[Array] = field(default_factory=list)
    """Its parts, each (vertices, 2)."""
    mask: Mask | None = None
    point: Array | None = None
    """(2,): x, y."""
    problem: str | None = None
    """Why it cannot be used, as a predicate of `location`. It is reported unless the class is ignored."""
    default_category: str | None = None
    """The category if `class_name` is neither mapped nor standard. With None, that is an error."""
    may_be_region: bool = False
    """Whether, unless its class is mapped or standard, it may be a region around cells and not a cell."""
    key: Hashable = None
    parent_key: Hashable = None
    """If this is a nucleus, the `key` of its cell."""
    number: int | None = None
    score: float | None = None
    is_edited: bool = False
    source: str | None = None


@dataclass(frozen=True)
class Document:
    """The annotations of one image, as a label file states them."""

    path: Path
    format: Format
    image_names: tuple[str, ...]
    """The image's relative path, name or stem. The first that matches an image is used."""
    annotations: list[Annotation] = field(default_factory=list)
    frame: Frame = Frame.STORED
    shape: tuple[int, int] | None = None
    """The image's height and width, if the file states them."""
    fully_labelled_categories: frozenset[str] | None = None
    """None unless the file declares them."""
    is_reviewed: bool = False
    """Whether the file declares that every cell is outlined, in a format that lists no categories."""
    pixel_size_um: float | None = None
    page: int | None = None
    is_export: bool = False
    """Whether SPCNet wrote the file."""
    is_listed: bool = False
    """Whether the file lists its images by name. Otherwise it is a sidecar file of one image."""
    load: Callable[[], "Document"] | None = None
    """If set, returns the complete document. It defers decoding until the document is used."""


type Reader = Callable[[list[Path]], Iterable[Document]]
"""Takes the files whose names fit a format, and skips those that turn out to hold something else."""


@contextmanager
def attribute_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any failure to parse `path` into an `SPCNetError` that starts with it."""
    try:
        yield
    except SPCNetError as error:
        raise SPCNetError(f"{path}: {error}") from error
    except KeyError as error:
        raise SPCNetError(f"{path}: not valid {format_name}: {error} is missing") from error
    except MemoryError:
        raise
    except Exception as error:  # Each library raises its own types, and pycocotools plain Exception.
        reason = getattr(error, "strerror", None) or f"not valid {format_name}: {error}"
        raise SPCNetError(f"{path}: {' '.join(reason.split())}") from error


def check_unpacked_size(byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise SPCNetError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB")
