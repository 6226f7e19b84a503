"""The fields of training.json that the model card shows. Older records lack those with a default."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from spcnet.errors import SPCNetError
from spcnet.pretrained import RECORD_FILE, compute_files_digest

type MetricsByDataset = dict[str, dict[str, int | float]]


@dataclass
class DataEntry:
    """One --data argument. The counts are of its training split, except for `validation_images`."""

    name: str
    weight: float
    images: int
    cells: int
    nuclei: int
    validation_images: int
    points: int = 0
    partly_labelled_images: int = 0
    hub_id: str | None = None
    """USER/REPO, if the dataset came from the Hub."""
    sources: list[str] = field(default_factory=list)
    """The directories to credit: `name` itself, unless the dataset was composed from others."""

    def __post_init__(self) -> None:
        self.sources = self.sources or [self.name]


@dataclass
class Teacher:
    name: str
    model_digest: str


@dataclass
class Recipe:
    batch: int
    crop_px: int
    seed: int | None
    learning_rate: float


@dataclass
class Hardware:
    device: str
    cores: int | None


@dataclass
class Estimate:
    value: float
    interval: tuple[float, float] | None = None
    """A 95% interval. None if there were too few cells for one."""


@dataclass
class DatasetScore:
    """The metric that a run prints for one dataset's validation images."""

    dataset: str
    metric: str
    images: int
    cells: int
    saved: Estimate
    initial: Estimate | None = None
    """Of the weights that training started from."""


@dataclass
class Stage:
    """One training run. A fine-tuned model's record starts with the stages of its initial weights."""

    recipe: Recipe
    data: list[DataEntry]
    hardware: Hardware
    steps: int
    minutes: float
    validation: MetricsByDataset
    teacher: Teacher | None = None
    note: str | None = None
    scores: list[DatasetScore] = field(default_factory=list)
    """If there are any, `validation` was measured with no options, and not at the labels' scale."""
    conclusion: str | None = None
    """The run's statement of whether it improved on its initial weights."""
    thresholds_tuned: bool = True
    outcome: str = "trained"

    @property
    def is_discarded(self) -> bool:
        """Whether the run saved its initial weights, so that its data did not affect the model."""
        return self.outcome == "kept_initial"


@dataclass
class TrainingRecord:
    files_digest: str | None = None
    stages: list[Stage] = field(default_factory=list)
    test: MetricsByDataset = field(default_factory=dict)
    """Measured on the saved model, with no options."""


def read_record(model_directory: Path) -> TrainingRecord | None:
    """Return None if there is no record. Raises if it is invalid, or describes other weights or settings."""
    if not (path := model_directory / RECORD_FILE).exists():
        return None
    remedy = "remove it to publish without a recipe and scores"
    try:
        record = TypeAdapter(TrainingRecord).validate_json(path.read_bytes())
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        cause = f"{location}: {first_error['msg']}" if location else first_error["msg"]
        raise SPCNetError(f"{path} is damaged ({cause}); {remedy}") from error
    if record.files_digest != compute_files_digest(model_directory):
        raise SPCNetError(
            f"{path} describes other weights or settings, so its scores would be false; {remedy}"
        )
    return record
