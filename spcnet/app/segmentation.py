"""Segmenting a workspace's images: after an upload, and again when the settings change."""

from dataclasses import replace

from spcnet.app.jobs import Job
from spcnet.app.predictor import Predictor, Task
from spcnet.app.workspace import ImageRecord, InferenceSettings, Workspace
from spcnet.errors import SPCNetError


def segment_images(
    workspace: Workspace,
    requests: list[tuple[ImageRecord, InferenceSettings]],
    predictor: Predictor,
    job: Job,
    skip_corrected: bool = False,
) -> None:
    """Each result is saved as it arrives. An image that fails keeps its previous result and settings.

    With `skip_corrected`, so does an image that is corrected by the time its result arrives.
    """
    if not requests:
        return
    tasks = [
        Task(workspace.get_original_path(record), record.name, record.shape, settings, record.upload_id)
        for record, settings in requests
    ]
    done_count = 0
    try:
        for outcome in predictor.predict_images(tasks, job):
            record, settings = requests[done_count]
            done_count += 1
            with workspace.lock:
                current = workspace.find_image(record.id)
                if not current or (skip_corrected and current.is_corrected):
                    continue
                if isinstance(outcome, SPCNetError):
                    job.post_event("error", str(outcome))
                else:
                    workspace.save_prediction(record.id, outcome, settings)
    except SPCNetError as error:
        remaining = f"{len(tasks) - done_count} of {len(tasks)} images"
        job.post_event("error", f"{str(error).rstrip('.')}. Kept, but not segmented: {remaining}.")


def change_scale(
    workspace: Workspace, image_id: str, settings: InferenceSettings, predictor: Predictor, job: Job
) -> None:
    """Give the scale of `settings` to the images that were uploaded with `image_id`.

    An image keeps its model. It gets that of `settings` only if the server no longer has its own.
    """
    upload_id, requests = workspace.get_image(image_id).upload_id, []
    for record in workspace.list_images():
        new = replace(record.settings, pixel_size=settings.pixel_size, diameter=settings.diameter)
        if record.upload_id == upload_id and new != record.settings:
            requests.append(
                (record, new if new.model in predictor.models else replace(new, model=settings.model))
            )
    segment_images(workspace, requests, predictor, job)


def change_model(workspace: Workspace, model_name: str, predictor: Predictor, job: Job) -> None:
    """Corrected images keep their model."""
    requests = [
        (record, replace(record.settings, model=model_name))
        for record in workspace.list_images()
        if not record.is_corrected and record.settings.model != model_name
    ]
    segment_images(workspace, requests, predictor, job, skip_corrected=True)


def segment_again(
    workspace: Workspace, image_id: str | None, model_name: str, predictor: Predictor, job: Job
) -> None:
    """Segment one image with `model_name` or, without `image_id`, all that are not yet segmented."""
    requests = [
        (record, replace(record.settings, model=model_name))
        for record in workspace.list_images()
        if (record.id == image_id if image_id else not record.prediction_id)
    ]
    segment_images(workspace, requests, predictor, job)
