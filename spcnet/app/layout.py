"""The Gradio app: one component that loads the page's own modules, and the public /segment endpoint."""

import json
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from gradio_client.utils import is_file_obj_with_meta, is_http_url_like, traverse

from spcnet.app.examples import Example
from spcnet.app.jobs import Job
from spcnet.app.predictor import Predictor, Task
from spcnet.app.routes import STATIC_DIRECTORY
from spcnet.app.uploads import read_upload
from spcnet.errors import SPCNetError
from spcnet.exports import FORMAT_DESCRIPTIONS
from spcnet.exports.geojson import build_features
from spcnet.options import NMS_METHODS, check_decoding_options

CACHE_CLEANUP_SECONDS = (60, 30 * 60)
"""The cleanup interval and the maximum age of the files that /segment receives."""
SEGMENT_CONCURRENCY = 4


class UploadOnlyBlocks(gr.Blocks):
    """Gradio would download a URL that is given for a file, with no size limit."""

    async def preprocess_data(self, block_fn: Any, inputs: list[Any], *arguments: Any, **options: Any) -> Any:
        def reject_url(file: dict[str, Any]) -> None:
            if is_http_url_like(file["path"]):
                raise build_gradio_error("image must be an uploaded file, not a URL")

        traverse(inputs, reject_url, is_file_obj_with_meta)
        return await super().preprocess_data(block_fn, inputs, *arguments, **options)


def build_page(predictor: Predictor, examples: list[Example]) -> gr.Blocks:
    config = {
        "models": [
            {
                "name": name,
                "digest": model.digest,
                "thresholds": [model.config.prob_threshold, model.config.nms_threshold],
            }
            for name, model in predictor.models.items()
        ],
        "examples": [{"label": example.label, "url": example.thumbnail_url} for example in examples],
        "formats": FORMAT_DESCRIPTIONS | {"coco": "COCO with the images, for training"},
        "markup": (STATIC_DIRECTORY / "page.html").read_text("utf-8"),
    }
    with UploadOnlyBlocks(
        title="SPCNet", analytics_enabled=False, delete_cache=CACHE_CLEANUP_SECONDS, fill_width=True
    ) as page:
        gr.HTML(
            json.dumps(config),
            html_template="",
            js_on_load=(STATIC_DIRECTORY / "loader.js").read_text("utf-8"),
            apply_default_css=False,
        )
        add_segment_endpoint(predictor)
    return page


def add_segment_endpoint(predictor: Predictor) -> None:
    """The only public endpoint. Its hidden components declare the types of its arguments."""

    # The parameter names are the public keywords of the endpoint.
    def segment_image(
        image: str,
        prob_threshold: float | None = None,
        nms_threshold: float | None = None,
        nms: str = "pa-nms",
        pixel_size: float | None = None,
        diameter: float | None = None,
        page: int | None = None,
        model: str | None = None,
    ) -> dict[str, Any]:
        """Segment the cells in one uploaded image, and return them as a GeoJSON FeatureCollection."""
        if not image:
            raise build_gradio_error("Give an image file.")
        try:
            check_decoding_options(prob_threshold, nms_threshold, nms)
            settings, path, job = (
                predictor.parse_settings(model, pixel_size, diameter, page),
                Path(image),
                Job(),
            )
            shape = predictor.read_file(job, path, lambda: read_upload(path, path.name, settings.page).shape)
            (outcome,) = predictor.predict_images(
                [Task(path, path.name, shape, settings, with_maps=False)], job
            )
            if isinstance(outcome, SPCNetError):
                raise outcome
            cells = outcome.decode(prob_threshold, nms_threshold, nms)
        except SPCNetError as error:
            raise build_gradio_error(str(error)) from None
        features = list(build_features(cells))
        return {"type": "FeatureCollection", "features": features, "warnings": list(cells.warnings)}

    with gr.Column(visible=False):
        inputs = [
            gr.File(label="image"),
            gr.Number(None, label="prob_threshold"),
            gr.Number(None, label="nms_threshold"),
            gr.Radio(list(NMS_METHODS), value="pa-nms", label="nms"),
            gr.Number(None, label="pixel_size"),
            gr.Number(None, label="diameter"),
            gr.Number(None, label="page", precision=0),
            gr.Radio(list(predictor.models), label="model"),
        ]
        gr.Button().click(
            segment_image, inputs, gr.JSON(), api_name="segment", concurrency_limit=SEGMENT_CONCURRENCY
        )


def build_gradio_error(message: str) -> gr.Error:
    """Gradio renders `message` as HTML and it may contain a file name, so it is escaped."""
    return gr.Error(escape(message, quote=False), print_exception=False)
