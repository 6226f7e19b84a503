"""The page on a ZeroGPU Space, through the real `spaces` package."""

import base64
import json
import shutil

from gradio_client import Client, handle_file
from playwright.sync_api import expect

from spcnet.app.predictor import MAX_GPU_SECONDS, Task, estimate_gpu_seconds
from tests.helpers.app_page import PROXY_HEADERS, read_json
from tests.helpers.datasets import ROOT
from tests.helpers.zero_gpu import serve_zero_gpu

VISITOR_TOKEN = (
    f"header.{base64.urlsafe_b64encode(json.dumps({'user': 'visitor'}).encode()).decode()}.signature"
)


def test_the_declared_duration_grows_with_the_upload_and_fits_a_visitors_quota():
    def estimate_seconds(image_count, shape):
        return estimate_gpu_seconds([Task(None, "", shape, None)] * image_count)

    assert estimate_seconds(1, (1536, 2048)) <= 15
    assert estimate_seconds(1, (1536, 2048)) < estimate_seconds(20, (1536, 2048)) < MAX_GPU_SECONDS
    assert estimate_seconds(100, (10_000, 10_000)) == MAX_GPU_SECONDS <= 120


def test_an_upload_is_one_gpu_call_and_nothing_is_lost_when_the_quota_runs_out(
    open_page, model, smear_file, cells, tmp_path
):
    paths = [shutil.copy(smear_file, tmp_path / f"{name}.png") for name in "abcd"]
    with serve_zero_gpu(ROOT, "--model", "default") as (app, scheduler):
        app_page = open_page(app.url, extra_http_headers=PROXY_HEADERS | {"X-IP-Token": VISITOR_TOKEN})
        app_page.upload_files(*paths[:2])
        expect(app_page.cells).to_have_count(len(cells))
        app_page.set_threshold("NMS", 0.6)
        assert scheduler.tokens == [VISITOR_TOKEN]
        assert scheduler.durations == [estimate_gpu_seconds([Task(None, "", cells.shape, None)] * 2)]

        scheduler.has_quota = False
        app_page.upload_files(*paths[2:])
        expect(app_page.get_element("messages")).to_contain_text("quota")
        expect(app_page.get_element("messages")).to_contain_text("Kept, but not segmented: 2 of 2 images.")
        expect(app_page.get_element("status")).to_have_text("Not segmented yet")
        app_page.download_results(tmp_path / "out")
        record = read_json(tmp_path / "out/run.json")
        assert (list(record["images"]), record["failed"]) == (["a.png", "b.png"], ["c.png", "d.png"])
        assert record["model_digest"] == model.digest

        scheduler.has_quota = True
        app_page.click_button("Segment 2 remaining images")
        expect(app_page.get_element("status")).to_contain_text("cells")
        app_page.wait_until_idle()
        collection = Client(app.url, verbose=False).predict(handle_file(smear_file), api_name="/segment")
        assert (len(collection["features"]), len(scheduler.durations)) == (len(cells), 3)

        app_page.delete_everything()
        assert len(list(app.temporary_directory.rglob("*.png"))) == 3 + 1  # The examples, and the API's file.
        assert "Traceback" not in app.log.read_text()
