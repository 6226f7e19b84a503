"""Outline cervical cells and their nuclei in Pap smear images."""

# Heavy modules are imported by the command that needs them, so that --help is fast.
import gc
import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spcnet import __version__
from spcnet.command import CommandParser, print_warnings
from spcnet.exports import FORMATS
from spcnet.options import NMS_METHODS, check_decoding_options, check_range, check_scale_options

MODEL_HELP = "default, paper, a directory, or a Hub id USER/REPO[@REVISION]"
DEVICE_HELP = "cuda, mps or cpu (the first available)"


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """For importing torch, whose objects live until exit: scanning them, now or at exit, frees nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def build_segment_options(arguments: Namespace) -> dict[str, Any]:
    """The validated keywords of `SPCNet.segment`."""
    check_decoding_options(arguments.prob_threshold, arguments.nms_threshold, arguments.nms)
    check_scale_options(arguments.pixel_size, arguments.diameter)
    names = ("prob_threshold", "nms_threshold", "nms", "pixel_size", "diameter", "page")
    # Omitted when False, as unset options are in run.json's `settings`.
    averaging = {"average_symmetries": True} if arguments.average_symmetries else {}
    return {name: getattr(arguments, name) for name in names} | averaging


def run_segment(arguments: Namespace) -> int:
    options = build_segment_options(arguments)
    formats = sorted({*arguments.format, *arguments.extra_formats})
    with suspend_garbage_collection():
        from spcnet.batch.run import segment_files
        from spcnet.inference.executors import open_dask_executor, open_thread_executor
        from spcnet.model import SPCNet

    model = SPCNet.from_pretrained(arguments.model, device="cpu" if arguments.scheduler else arguments.device)
    dask_executor = arguments.scheduler and open_dask_executor(model, arguments.scheduler, arguments.device)
    with dask_executor or open_thread_executor(model) as task_mapper:
        failure_count = segment_files(model, task_mapper, arguments.inputs, arguments.out, formats, options)
    return 1 if failure_count else 0


def run_evaluate(arguments: Namespace) -> None:
    options = build_segment_options(arguments)
    check_range("--window", arguments.window, 32, 100_000)
    from spcnet.annotations import LabelledImage, parse_class_map, read_labelled_directory
    from spcnet.evaluation.evaluate import evaluate_model
    from spcnet.model import SPCNet

    images = read_labelled_directory(arguments.path, parse_class_map(arguments.classes), split="test")
    model = SPCNet.from_pretrained(arguments.model, device=arguments.device)
    warnings_by_path: dict[Path, set[str]] = {image.path: set() for image in images}

    def collect_warnings(image: LabelledImage, warnings: tuple[str, ...]) -> None:
        warnings_by_path[image.path].update(warnings)

    metrics = evaluate_model(model, images, options, arguments.window, collect_warnings)
    root = os.path.commonpath([path.parent for path in warnings_by_path])
    print_warnings({str(path.relative_to(root)): sorted(texts) for path, texts in warnings_by_path.items()})
    print(json.dumps(metrics))


def run_app(arguments: Namespace) -> None:
    from spcnet.app.server import serve

    serve(
        arguments.model or get_default_models(),
        arguments.examples,
        arguments.device,
        arguments.host,
        arguments.port,
        arguments.workspace,
    )


def run_train(arguments: list[str]) -> int:
    from spcnet.training.__main__ import main

    return int(main(["train", *arguments], "spcnet"))


def run_publish(arguments: list[str]) -> int:
    from spcnet.hub.__main__ import main

    return int(main(arguments, "spcnet publish"))


DELEGATED_COMMANDS = {"train": run_train, "publish": run_publish}
"""These have their own parsers, which get all arguments after the command's name."""


def get_default_models() -> list[str]:
    """The models in the web app's menu. The other commands use the first."""
    return [name] if (name := os.environ.get("SPCNET_MODEL")) else ["default", "paper"]


def parse_formats(text: str) -> list[str]:
    formats = sorted({name.strip().lower() for name in text.split(",")})
    if unknown_formats := [name for name in formats if name not in FORMATS]:
        raise ArgumentTypeError(f"no format {unknown_formats[0]!r}; choose from {','.join(FORMATS)}")
    return formats


def add_segment_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=get_default_models()[0], metavar="M", help=f"{MODEL_HELP} (%(default)s)")
    add("--nms", choices=NMS_METHODS, default=NMS_METHODS[0], help="the suppression method (%(default)s)")
    add("--prob-threshold", type=float, metavar="P", help="minimum cell score, 0 to 1 (the model's own)")
    add("--nms-threshold", type=float, metavar="T", help="suppression IoU, 0 to 1 (the model's own)")
    add("--pixel-size", type=float, metavar="UM", help="µm per pixel: sets the scale and the units")
    add("--diameter", type=float, metavar="PX", help="of a typical squamous cell: sets the scale (estimated)")
    add("--average-symmetries", action="store_true", help="average over 8 flips and rotations (8× the time)")
    add("--page", type=int, metavar="N", help="which page, time point or channel of a file with several")
    add("--device", metavar="D", help=DEVICE_HELP)


def main(arguments: list[str] | None = None) -> int:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages speed up torch on large tiles.
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in DELEGATED_COMMANDS:
        return DELEGATED_COMMANDS[arguments[0]](arguments[1:])
    return build_parser().run(arguments)


def build_parser() -> CommandParser:
    parser = CommandParser(prog="spcnet", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    segment = commands.add_parser("segment", help="outline the cells in images, directories and slides")
    segment.set_defaults(run=run_segment, extra_formats=[])
    add = segment.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files and directories")
    add("--out", type=Path, required=True, metavar="DIR", help="output directory; runs add up, and resume")
    add(
        "--format",
        type=parse_formats,
        default="coco,csv,overlay",
        help=f"of {','.join(FORMATS)} (%(default)s)",
    )
    extra_format: dict[str, Any] = {"action": "append_const", "dest": "extra_formats"}
    add("--features", const="features", help="also write shape, density and texture features", **extra_format)
    add("--numbers", const="numbered", help="also write an overlay with the cell numbers", **extra_format)
    add_segment_options(segment)
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    evaluate = commands.add_parser("evaluate", help="score a model against labelled images")
    evaluate.set_defaults(run=run_evaluate)
    evaluate.add_argument("path", type=Path, metavar="PATH", help="a labelled directory, or a label file")
    evaluate.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME=KIND",
        help="map the labels' class names to cell, nucleus or ignore, as in HSIL=cell",
    )
    add_segment_options(evaluate)
    evaluate.add_argument(
        "--window", type=int, metavar="PX", help="score square crops of this size, as the paper does"
    )

    app = commands.add_parser("app", help="serve the web page")
    app.set_defaults(run=run_app)
    add = app.add_argument
    add(
        "--model",
        action="append",
        metavar="M",
        help=f"{MODEL_HELP}; repeat it for a menu (SPCNET_MODEL, else the first two)",
    )
    add("--examples", type=Path, metavar="DIR", help="offer the images in this directory to every user")
    add("--device", metavar="D", help=DEVICE_HELP)
    add(
        "--workspace",
        type=Path,
        metavar="DIR",
        help="keep images and corrections here (the user's data directory)",
    )
    add("--host", help="the address to listen on (127.0.0.1)")
    add("--port", type=int, help="the port to listen on (the first free one from 7860)")

    commands.add_parser("train", help="train or fine-tune a model on labelled images")
    commands.add_parser("publish", help="upload a model, a dataset or a Space to the Hugging Face Hub")
    return parser
