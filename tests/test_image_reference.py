"""A result finds its image again, never measures a changed one, and retains a bounded amount of memory."""

import copy
import os
import pickle
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

from spcnet import SPCNetError, image_reference
from tests.helpers.shapes import build_edited_cells, write_noise_image


@pytest.mark.parametrize("convert", [np.array, Image.fromarray, torch.tensor])
def test_a_result_reads_the_temporary_image_that_was_segmented(model, smear, convert):
    pixels = smear.pixels[:96, :128]
    cells = model.segment(convert(pixels), pixel_size=0.5)
    assert np.array_equal(cells.read_image().pixels, pixels)


def test_a_result_of_a_file_survives_pickling_and_a_change_of_directory(model, tmp_path, monkeypatch):
    path = write_noise_image(tmp_path / "images" / "a.png")
    monkeypatch.chdir(path.parent)
    data = pickle.dumps(model.segment("a.png", pixel_size=0.5))
    monkeypatch.chdir(tmp_path)
    os.utime(path, (0, 0))
    assert len(data) < 200 * 200
    assert np.array_equal(pickle.loads(data).read_image().pixels, Image.open(path))


def test_a_changed_file_is_rejected(tmp_path):
    cells = build_edited_cells().attach_image(write_noise_image(tmp_path / "a.png"))
    write_noise_image(tmp_path / "a.png", seed=1)
    with pytest.raises(SPCNetError, match=r"a\.png changed after it was segmented"):
        cells.to_dataframe(features=True)
    assert len(cells.to_dataframe()) == 3


def test_a_moved_file_can_be_attached(tmp_path):
    cells = build_edited_cells().attach_image(path := write_noise_image(tmp_path / "a.png"))
    moved_path = path.rename(tmp_path / "b.png")
    with pytest.raises(SPCNetError, match="attach_image"):
        cells.read_image()
    assert cells.attach_image(moved_path).read_image().shape == (200, 200)
    with pytest.raises(SPCNetError, match="image is 30×20 pixels"):
        cells.attach_image(np.ones((20, 30)))


def test_an_overwritten_array_is_rejected():
    cells = build_edited_cells().attach_image(pixels := np.full((200, 200, 3), 200, np.uint8))
    pixels[0, 0] = 0
    with pytest.raises(SPCNetError, match="changed after it was segmented"):
        cells.read_image()


def test_a_pickle_omits_the_pixels_and_a_copy_keeps_them():
    cells = build_edited_cells().attach_image(np.ones((200, 200), np.uint8))
    with pytest.raises(SPCNetError, match="pickled"):
        pickle.loads(pickle.dumps(cells)).read_image()
    assert copy.deepcopy(cells).read_image().shape == (200, 200)


def test_results_retain_only_the_latest_arrays_unless_the_caller_holds_them(monkeypatch):
    monkeypatch.setattr(image_reference, "MAX_RETAINED_BYTES", 2 * 200 * 200)
    arrays = [np.full((200, 200), 100 + index, np.uint8) for index in range(5)]
    results, references = (
        [build_edited_cells().attach_image(a) for a in arrays],
        list(map(weakref.ref, arrays)),
    )
    del arrays[1:]
    assert [reference() is not None for reference in references] == [True, False, False, True, True]
    assert [results[index].read_image().pixels[0, 0] for index in (0, 3, 4)] == [100, 103, 104]
    with pytest.raises(SPCNetError, match="was released"):
        results[1].read_image()
    results.clear()
    assert references[-1]() is None
