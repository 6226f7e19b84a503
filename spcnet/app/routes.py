"""The page's own HTTP routes. They bypass Gradio's queue, whose events do not survive a lost connection.

Every route with a session needs a custom header, which another site's form or link cannot send.
"""

import asyncio
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import APIRouter, Body, Depends, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, Response
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from starlette.requests import ClientDisconnect

from spcnet.annotations import parse_class_map
from spcnet.app.access import COOKIE_MAX_AGE_SECONDS, is_local_request
from spcnet.app.download import ZIP_NAME, write_results_zip
from spcnet.app.examples import Example
from spcnet.app.ground_truth import compute_check_report, get_ground_truth_path
from spcnet.app.importing import Importer
from spcnet.app.jobs import Job, describe_error
from spcnet.app.predictor import Predictor
from spcnet.app.rendering import render_distance_map, render_probability_map
from spcnet.app.results import DecodeSettings, ImageResult, apply_edit, load_preview
from spcnet.app.segmentation import change_model, change_scale, segment_again
from spcnet.app.sessions import Session, SessionStore
from spcnet.app.uploads import get_limits, resolve_upload_path
from spcnet.app.view import build_view
from spcnet.app.workspace import ID_PATTERN, InferenceSettings
from spcnet.errors import SPCNetError
from spcnet.exports import FORMATS
from spcnet.postprocessing.corrections.edits import Edit

STATIC_DIRECTORY = Path(__file__).parent / "static"
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
"""Windows's registry can map .js to text/plain, and a browser then refuses the module."""
LONG_POLL_SECONDS = 1

Id = Annotated[str, Field(pattern=ID_PATTERN)]
Token = Annotated[str, Header(alias="x-spcnet-token", pattern=ID_PATTERN)]


class ImageRequest(BaseModel):
    image_id: Id


class ViewRequest(ImageRequest):
    decode: DecodeSettings


class EditRequest(ViewRequest):
    edit_id: Id
    edit: Edit


class MapRequest(ImageRequest):
    ray_index: NonNegativeInt | None = None


class SettingsRequest(BaseModel):
    """`image_id` is the image in view."""

    image_id: Id | None = None
    model: str | None = None
    pixel_size: float | None = None
    diameter: float | None = None


class SegmentRequest(SettingsRequest):
    change: Literal["scale", "model", "image", "pending"]


class PagesRequest(SettingsRequest):
    pages: Annotated[list[PositiveInt], Field(max_length=1000)]


class ImportRequest(SettingsRequest):
    upload_id: Id
    file_count: int = 0
    example_index: NonNegativeInt | None = None
    is_ground_truth: bool = False
    classes: list[str] = []


class DownloadRequest(BaseModel):
    download_id: Id
    decode: DecodeSettings
    formats: list[str]


@dataclass
class Routes:
    predictor: Predictor
    examples: list[Example]
    store: SessionStore

    def create_importer(self, session: Session, body: SettingsRequest, directory: Path, job: Job) -> Importer:
        limits = get_limits(session.is_persistent)
        return Importer(
            session.workspace,
            directory,
            self.parse_settings(body),
            self.predictor,
            job,
            limits.image_count,
            limits.upload_mb << 20,
            current_image_id=body.image_id,
        )

    def parse_settings(self, body: SettingsRequest) -> InferenceSettings:
        return self.predictor.parse_settings(body.model, body.pixel_size, body.diameter)

    def build_router(self) -> APIRouter:
        router = APIRouter(prefix="/spcnet")
        self.add_state_routes(router)
        self.add_upload_routes(router)
        self.add_image_routes(router)
        self.add_download_routes(router)
        return router

    def get_session(self, request: Request, token: Token) -> Session:
        if (session := self.store.find_session(token, request.headers)) is None:
            raise SPCNetError("This browser has no images on the server.")
        return session

    def add_state_routes(self, router: APIRouter) -> None:
        static_paths = {path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}

        @router.get("/static/{name}")
        def get_static_file(name: str) -> Response:
            if (path := static_paths.get(name)) is None:
                raise HTTPException(404)
            return FileResponse(
                path, media_type=MEDIA_TYPES[path.suffix], headers={"Cache-Control": "no-cache"}
            )

        @router.get("/login")
        def set_access_cookie(request: Request, token: str = "") -> Response:
            """The redirect takes `token` out of the address bar. A wrong one opens the page as a visitor."""
            response, access_token = RedirectResponse("../", 303), self.store.access_token
            if access_token and access_token.is_equal_to(token) and is_local_request(request.headers):
                response.set_cookie(
                    access_token.cookie_name,
                    token,
                    COOKIE_MAX_AGE_SECONDS,
                    path=router.prefix,
                    httponly=True,
                    samesite="strict",
                )
            return response

        @router.post("/state")
        async def get_state(
            request: Request, token: Token, known_status: Annotated[str | None, Body(embed=True)] = None
        ) -> Response:
            """Also the heartbeat. While a job's status equals `known_status`, the response is delayed."""
            session = await run_in_threadpool(self.store.find_session, token, request.headers, True)
            deadline = time.monotonic() + LONG_POLL_SECONDS
            while (
                session
                and known_status
                and session.jobs.status == known_status
                and time.monotonic() < deadline
            ):
                await asyncio.sleep(0.02)
            state = await run_in_threadpool(describe_session, session)
            can_log_in = bool(self.store.access_token) and is_local_request(request.headers)
            return JSONResponse(state | {"needsLogin": can_log_in and not state["workspace"]})

        @router.post("/stop")
        def stop_jobs(session: Annotated[Session, Depends(self.get_session)]) -> None:
            session.jobs.cancel_jobs()

        @router.post("/delete-everything")
        def delete_everything(request: Request, token: Token) -> dict[str, int]:
            session = self.store.find_session(token, request.headers)
            return {"imageCount": session.delete_everything() if session else 0}

    def add_upload_routes(self, router: APIRouter) -> None:
        @router.post("/upload")
        async def receive_file(request: Request, token: Token, upload_id: Id, path: str) -> None:
            """The body is the file. `path` is relative, so that a directory keeps its layout."""
            session = await run_in_threadpool(self.store.open_session, token, request.headers)
            target = resolve_upload_path(session.uploads_directory / upload_id, path)
            limit_mb = get_limits(session.is_persistent).get_file_limit_mb(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with target.open("wb") as file:
                    async for chunk in request.stream():
                        session.size_bytes += file.write(chunk)
                        if file.tell() > limit_mb << 20:
                            raise SPCNetError(f"{target.name}: the file is over the limit of {limit_mb:,} MB")
            except (SPCNetError, OSError, ClientDisconnect):
                target.unlink(missing_ok=True)
                raise

        @router.post("/import")
        def import_upload(request: Request, token: Token, body: ImportRequest) -> None:
            session = self.store.open_session(token, request.headers)
            directory = session.uploads_directory / body.upload_id

            def run_import(job: Job) -> None:
                try:
                    if sum(path.is_file() for path in directory.rglob("*")) < body.file_count:
                        raise SPCNetError("The server lost part of the upload. Drop the files again.")
                    importer = self.create_importer(session, body, directory, job)
                    importer.class_map = parse_class_map(body.classes)
                    if body.is_ground_truth:
                        importer.import_ground_truth()
                    else:
                        importer.import_files()
                finally:
                    shutil.rmtree(directory, ignore_errors=True)

            if body.example_index is not None:
                directory.mkdir(parents=True, exist_ok=True)
                for example in self.examples[body.example_index :][:1]:
                    shutil.copyfile(example.path, directory / example.path.name)
            submit_job(session, run_import)

    def add_image_routes(self, router: APIRouter) -> None:
        session_dependency = Depends(self.get_session)

        @router.post("/view")
        def get_view(body: ViewRequest, session: Session = session_dependency) -> Response:
            with session.view_lock:
                record = session.workspace.get_image(body.image_id)
                return JSONResponse(build_view(ImageResult(session.workspace, record, body.decode)))

        @router.post("/preview")
        def get_preview(body: ImageRequest, session: Session = session_dependency) -> Response:
            preview = load_preview(session.workspace, session.workspace.get_image(body.image_id))
            return Response(preview, media_type="image/jpeg")

        @router.post("/maps")
        def get_maps(body: MapRequest, session: Session = session_dependency) -> Response:
            prediction = session.workspace.load_prediction(session.workspace.get_image(body.image_id))
            if not prediction.probability.size:
                return JSONResponse({})
            ray_index = body.ray_index and body.ray_index % prediction.config.rays
            maps = render_probability_map(prediction), render_distance_map(prediction, ray_index)
            return JSONResponse(dict(zip(("probability", "distance"), maps, strict=True)))

        @router.post("/edit")
        def edit_image(body: EditRequest, session: Session = session_dependency) -> dict[str, int | None]:
            return {
                "number": apply_edit(session.workspace, body.image_id, body.edit_id, body.edit, body.decode)
            }

        @router.post("/segment")
        def segment_images(body: SegmentRequest, session: Session = session_dependency) -> None:
            workspace, predictor, settings = session.workspace, self.predictor, self.parse_settings(body)

            def run_change(job: Job) -> None:
                if body.change == "model":
                    change_model(workspace, settings.model, predictor, job)
                elif body.change == "scale" and body.image_id:
                    change_scale(workspace, body.image_id, settings, predictor, job)
                else:
                    image_id = body.image_id if body.change == "image" else None
                    segment_again(workspace, image_id, settings.model, predictor, job)

            submit_job(session, run_change)

        @router.post("/pages")
        def open_pages(body: PagesRequest, session: Session = session_dependency) -> None:
            source = session.workspace.get_image(body.image_id or "")
            directory = session.uploads_directory
            submit_job(
                session,
                lambda job: self.create_importer(session, body, directory, job).open_pages(
                    source, body.pages
                ),
            )

        @router.post("/delete-image")
        def delete_image(body: ImageRequest, session: Session = session_dependency) -> None:
            session.workspace.delete_image(body.image_id)
            session.delete_downloads()
            session.update_size()

        @router.post("/check")
        def get_check_report(body: DecodeSettings, session: Session = session_dependency) -> Response:
            workspace = session.workspace
            results = (ImageResult(workspace, record, body) for record in workspace.list_images())
            return JSONResponse(compute_check_report(results))

        @router.post("/delete-ground-truth")
        def delete_ground_truth(session: Session = session_dependency) -> None:
            for record in session.workspace.list_images():
                get_ground_truth_path(session.workspace, record).unlink(missing_ok=True)

    def add_download_routes(self, router: APIRouter) -> None:
        @router.post("/download")
        def prepare_download(
            body: DownloadRequest, session: Annotated[Session, Depends(self.get_session)]
        ) -> None:
            """It queues behind the user's other jobs, so it includes a pixel size that was just entered."""
            if not body.formats or not set(body.formats) <= set(FORMATS):
                raise SPCNetError("Choose at least one format.")

            def write_download(job: Job) -> None:
                session.delete_downloads()
                session.downloads_directory.mkdir(parents=True)
                zip_path = session.downloads_directory / f"{(link_id := uuid4().hex)}.zip"
                write_results_zip(session.workspace, body.decode, body.formats, job, zip_path)
                if job.is_cancelled:
                    session.delete_downloads()
                else:
                    job.post_event("download", f"{body.download_id}/{link_id}")

            submit_job(session, write_download)

        @router.get("/downloads/{link_id}")
        def get_download(request: Request, link_id: Id) -> Response:
            for session in self.store.list_sessions():
                if session.is_persistent and not self.store.is_owner_request(request.headers):
                    continue
                if (path := session.downloads_directory / f"{link_id}.zip").exists():
                    return FileResponse(path, filename=ZIP_NAME, headers={"Cache-Control": "no-store"})
            raise HTTPException(404, "This download was deleted.")


def submit_job(session: Session, function: Callable[[Job], None]) -> None:
    def run_and_measure(job: Job) -> None:
        try:
            function(job)
        finally:
            session.update_size()

    session.jobs.submit_job(run_and_measure)


def describe_session(session: Session | None) -> dict[str, Any]:
    """The status is read first: if it is None, the images and events include every finished job's."""
    is_persistent = bool(session and session.is_persistent)
    state: dict[str, Any] = {"limits": get_limits(is_persistent)._asdict(), "workspace": None}
    if session is None:
        return state | {"status": None, "events": [], "images": []}
    workspace = session.workspace
    return state | {
        "workspace": str(workspace.directory) if is_persistent else None,
        "status": session.jobs.status,
        "events": list(session.jobs.events),
        "images": [
            {
                "id": record.id,
                "name": record.name,
                "predictionId": record.prediction_id,
                "isCorrected": record.is_corrected,
                "isReviewed": record.is_reviewed,
                "hasGroundTruth": get_ground_truth_path(workspace, record).exists(),
            }
            for record in workspace.list_images()
        ],
    }


def handle_error(request: Request, error: Exception) -> Response:
    """The page drops a request that gets 400, and keeps one that gets 507, such as an edit on a full disk."""
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    return JSONResponse({"message": describe_error(error)}, 507 if isinstance(error, OSError) else 400)


EXCEPTION_HANDLERS = dict.fromkeys((SPCNetError, OSError, ClientDisconnect), handle_error)
