"""Batches of images and of tiles give the cells of single ones."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from spcnet import SPCNet, SPCNetError
from spcnet.inference import batching, ensemble
from spcnet.inference.batching import Batcher
from spcnet.network import network
from tests.helpers.datasets import compute_best_ious


@pytest.fixture(scope="module")
def fields(smear):
    return [smear.pixels[top : top + 300, left : left + 300] for top in (0, 180) for left in (0, 340)]


def assert_equal_cells(results, expected):
    assert [len(cells) for cells in results] == [len(cells) for cells in expected]
    for cells, expected_cells in zip(results, expected, strict=True):
        assert (compute_best_ious(expected_cells.polygons, cells.polygons) > 0.98).all()


def call_while_device_is_busy(batcher, function, items):
    """`function` of each item in its own thread. The device becomes free when all of them are queued."""
    with ThreadPoolExecutor(len(items)) as pool:
        with batcher.device_lock:
            futures = [pool.submit(function, item) for item in items]
            while len(batcher.queue) < len(items) and not any(future.done() for future in futures):
                threading.Event().wait(0.01)
        return futures


def test_a_batch_gives_the_cells_of_a_loop_in_order(model, fields):
    expected = [model.segment(field, pixel_size=0.5) for field in fields]
    assert_equal_cells(list(model.segment_batch(iter(fields), pixel_size=0.5)), expected)


def test_a_batch_pools_its_scales_in_any_order(model, fields):
    forward, backward = (list(model.segment_batch(images)) for images in (fields, fields[::-1]))
    assert (
        len({cells.settings.zoom for cells in forward + backward if cells.settings.scale_source == "pooled"})
        == 1
    )
    assert_equal_cells(backward[::-1], forward)


def test_a_batch_reads_an_endless_iterator_lazily_and_leaves_torch_its_threads(model, fields):
    thread_count = torch.get_num_threads()
    results = model.segment_batch(itertools.cycle(fields), pixel_size=0.5)
    assert len(next(results))
    assert torch.get_num_threads() == thread_count
    results.close()


def test_an_unreadable_image_raises_after_the_results_before_it(model, smear_file, tmp_path):
    results = model.segment_batch([smear_file, tmp_path / "missing.png", smear_file])
    assert next(results).source.path == smear_file
    with pytest.raises(SPCNetError, match=r"missing\.png"):
        next(results)
    with pytest.raises(SPCNetError, match="list or an iterator"):
        model.segment_batch(str(smear_file))


def test_an_error_of_the_iterator_is_raised_after_the_results_before_it(model, fields):
    def generate_fields():
        yield from fields[:3]
        raise KeyError

    results = model.segment_batch(generate_fields(), pixel_size=0.5)
    assert len(list(itertools.islice(results, 3))) == 3
    with pytest.raises(KeyError):
        next(results)


@pytest.mark.parametrize(
    ("name", "options"), [("default", {}), ("default", {"average_symmetries": True}), ("paper", {})]
)
def test_tiles_of_several_images_in_one_batch_give_the_same_predictions(fields, monkeypatch, name, options):
    model, fields = SPCNet.from_pretrained(name, device="cpu"), [field[:200, :200] for field in fields[:3]]

    def predict(field):
        return model.predict(field, pixel_size=0.5, **options)

    expected = list(map(predict, fields))
    batcher, batch_sizes = Batcher(10**8), []
    monkeypatch.setattr(batching, "get_batcher", lambda device: batcher)
    model.body.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    results = [future.result() for future in call_while_device_is_busy(batcher, predict, fields)]
    assert set(batch_sizes) == {3}
    assert_equal_cells(*([prediction.decode() for prediction in group] for group in (results, expected)))
    for prediction, expected_prediction in zip(results, expected, strict=True):
        assert np.allclose(prediction.probability, expected_prediction.probability, atol=0.03)


def test_a_batch_is_halved_until_it_fits_in_memory():
    batcher, batch_sizes = Batcher(800), []

    def double(items):
        batch_sizes.append(len(items))
        if len(items) > 2:
            raise torch.OutOfMemoryError
        return [2 * item for item in items]

    futures = call_while_device_is_busy(batcher, lambda item: batcher.run(double, item, "key", 100), range(8))
    assert [future.result() for future in futures] == list(range(0, 16, 2))
    assert batch_sizes == [8, 4, 2, 2, 2, 2]


def test_an_item_that_fails_does_not_fail_the_others_in_its_batch():
    batcher = Batcher(800)

    def invert(items):
        return [1 / item for item in items]

    futures = call_while_device_is_busy(
        batcher, lambda item: batcher.run(invert, item, "key", 100), [1, 0, 2]
    )
    assert (futures[0].result(), futures[2].result()) == (1, 0.5)
    assert isinstance(futures[1].exception(), ZeroDivisionError)


def test_the_half_precision_of_a_gpu_gives_the_same_cells(model, fields, monkeypatch):
    expected = model.segment(fields[0], pixel_size=0.5)
    monkeypatch.setattr(ensemble, "should_use_mixed_precision", lambda device: True)
    monkeypatch.setattr(network, "get_half_dtype", lambda device, is_training: torch.float16)
    cells = model.segment(fields[0], pixel_size=0.5)
    assert (compute_best_ious(expected.polygons, cells.polygons) > 0.95).all()


def test_an_nms_threshold_that_keeps_every_pixel_is_refused(smear):
    prediction = SPCNet.from_pretrained("paper", device="cpu").predict(
        smear.pixels, pixel_size=0.5, maps=False
    )
    with pytest.raises(SPCNetError, match="nms_threshold of 1 keeps over"):
        prediction.decode(nms_threshold=1)
