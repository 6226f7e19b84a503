"""The model card, built from a model's config and training record."""

import hashlib
import re
from typing import NamedTuple

from huggingface_hub import EvalResult, ModelCardData

from spcnet.annotations import NORMAL_CLASS
from spcnet.evaluation.matching import POINT_RADIUS_UM
from spcnet.model import SPCNet

from .cards import LICENSE_METADATA, render_card
from .credits import collect_credits
from .installation import find_repository_url
from .record import MetricsByDataset, TrainingRecord

COUNT_KEYS = ("cells", "found", "ignored")
"""These are stored among the metrics, and are not scores."""
CLASS_RECALL_PREFIX = "recall_"
MAX_SLUG_LENGTH = 80
"""A Hub id's name has at most 96 characters."""


class ScoreTables(NamedTuple):
    overall: MetricsByDataset
    recall_by_class: MetricsByDataset
    """Only the datasets whose point labels have classes."""
    class_names: list[str]


def build_score_tables(metrics_by_dataset: MetricsByDataset) -> ScoreTables:
    overall: MetricsByDataset = {}
    recall_by_class: MetricsByDataset = {}
    for dataset, metrics in metrics_by_dataset.items():
        for name, value in metrics.items():
            if name.startswith(CLASS_RECALL_PREFIX):
                recall_by_class.setdefault(dataset, {})[name.removeprefix(CLASS_RECALL_PREFIX)] = value
            elif name not in COUNT_KEYS:
                overall.setdefault(dataset, {})[name] = value
    class_names = sorted({name for recalls in recall_by_class.values() for name in recalls})
    return ScoreTables(overall, recall_by_class, class_names)


def build_dataset_id(directory_name: str) -> str:
    """Return a name in the syntax of a Hub id, as `model-index` requires. Distinct names stay distinct."""
    slug = "-".join(re.findall(r"\w+", directory_name[:MAX_SLUG_LENGTH], re.ASCII))
    if slug == directory_name:
        return slug
    return f"{slug or 'dataset'}-{hashlib.sha256(directory_name.encode()).hexdigest()[:6]}"


def render_model_card(repo: str, model: SPCNet, record: TrainingRecord) -> bytes:
    metrics_by_split = {
        "validation": record.stages[-1].validation if record.stages else {},
        "test": record.test,
    }
    hub_ids = {entry.name: entry.hub_id for stage in record.stages for entry in stage.data}
    eval_results = [
        EvalResult(
            "image-segmentation",
            hub_ids.get(dataset) or build_dataset_id(dataset),
            dataset,
            name,
            value,
            dataset_split=split,
        )
        for split, metrics_by_dataset in metrics_by_split.items()
        for dataset, metrics in metrics_by_dataset.items()
        for name, value in metrics.items()
        if name not in COUNT_KEYS
    ]
    metadata = ModelCardData(
        library_name="spcnet",
        pipeline_tag="image-segmentation",
        tags=["cytology", "instance-segmentation", "pap-smear"],
        model_name=repo.partition("/")[2],
        eval_results=eval_results or None,
        **LICENSE_METADATA,
    )
    effective_stages = [stage for stage in record.stages if not stage.is_discarded]
    sources = [source for stage in effective_stages for entry in stage.data for source in entry.sources]
    return render_card(
        "model.md",
        metadata,
        repo=repo,
        repository_url=find_repository_url(),
        config=model.config,
        parameter_count=sum(parameter.numel() for parameter in model.parameters()),
        stages=record.stages,
        validation=build_score_tables(metrics_by_split["validation"]),
        test=build_score_tables(metrics_by_split["test"]),
        metric_names={result.metric_type for result in eval_results},
        point_radius_um=POINT_RADIUS_UM,
        normal_class=NORMAL_CLASS,
        credits=collect_credits(sources),
    )
