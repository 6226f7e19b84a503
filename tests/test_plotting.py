"""Plots, and the pictures that notebooks display."""

from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from matplotlib import pyplot
from PIL import Image

import spcnet
from spcnet import SPCNetError
from spcnet.io import Slide
from tests.helpers.shapes import build_cells, build_edited_cells, build_rectangle, write_noise_image


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def edited_cells(tmp_path):
    return build_edited_cells().attach_image(write_noise_image(tmp_path / "$a$.png"))


def decode_png(data):
    return np.array(Image.open(BytesIO(data), formats=["PNG"]))


def test_a_plot_shows_the_image_and_the_outlines_in_image_coordinates(edited_cells):
    ax = edited_cells.plot(numbers=True)
    assert np.array_equal(ax.images[0].get_array(), edited_cells.read_image().pixels)
    assert ax.axis() == (0, 200, 200, 0)
    assert [len(collection.get_paths()) for collection in ax.collections] == [3, 4]
    assert [text.get_text() for text in ax.texts] == ["3", "7", "12*"]


def test_a_cropped_plot_shows_the_selection_on_the_given_axes(edited_cells):
    ax = pyplot.subplot()
    assert edited_cells[0].plot(ax, crop=True) is ax
    assert ax.axis() == (4, 66, 66, 14)
    assert np.array_equal(ax.images[0].get_array(), edited_cells.read_image().pixels[14:66, 4:66])


def test_a_region_of_a_16_bit_slide_is_shown_as_8_bits(tmp_path):
    pixels = np.full((200, 200, 3), 4000, np.uint16)
    pixels[30:40, 20:30] = 2000
    tifffile.imwrite(path := tmp_path / "slide.tif", pixels, tile=(64, 64))
    cells = replace(build_edited_cells(), source=SimpleNamespace(read_image=lambda: Slide.open(path, 0)))
    view = cells[0].plot(crop=True).images[0].get_array()
    assert (view.shape, view[0, 0, 0], view[20, 20, 0]) == ((52, 62, 3), 250, 125)


def test_an_empty_result_is_plotted_and_displayed(edited_cells):
    assert edited_cells[:0].plot(numbers=True, crop=True).axis() == (0, 200, 200, 0)
    assert np.array_equal(decode_png(edited_cells[:0]._repr_png_()), edited_cells.read_image().pixels)


def test_the_notebook_picture_has_outlines_on_the_image(edited_cells):
    is_drawn = (decode_png(edited_cells._repr_png_()) != edited_cells.read_image().pixels).any(2)
    assert is_drawn[20, 10:90].all()
    assert not is_drawn[80:110].any()
    assert decode_png(edited_cells[0]._repr_png_()).shape == (52, 62, 3)


def test_without_its_image_a_result_is_displayed_on_white_but_not_plotted():
    cells = replace(build_edited_cells(), shape=(90_000, 45_000))
    assert decode_png(cells._repr_png_())[-1, -1].tolist() == [255] * 3
    with pytest.raises(SPCNetError, match="attach_image"):
        cells.plot()


def test_a_gallery_shows_cells_of_several_images_in_order_at_one_scale(edited_cells):
    other_cells = build_edited_cells().attach_image(np.full((200, 200), 99, np.uint8))
    figure = spcnet.plot_gallery([edited_cells[2], other_cells[0], edited_cells[:2]], column_count=3)
    figure.savefig(BytesIO())
    assert [ax.get_title().split()[-1] for ax in figure.axes] == ["#12*", "#3", "#3", "#7"]
    assert [ax.images[0].get_array().max() == 99 for ax in figure.axes] == [False, True, False, False]
    assert [np.ptp(ax.get_xlim()) for ax in figure.axes] == pytest.approx([63] * 4, abs=1)
    with pytest.raises(SPCNetError, match="one entry for each of the 3 cells"):
        spcnet.plot_gallery(edited_cells, ["title"])


@pytest.mark.parametrize(("options", "panel_count"), [({}, 3), ({"maps": False, "lowest_score": 0.9}, 1)])
def test_a_prediction_shows_its_maps_beside_its_polygons(model, smear, options, panel_count):
    prediction = model.predict(smear.pixels[:200, :300], pixel_size=0.5, **options)
    panels = [ax for ax in prediction.plot().axes if ax.images]
    assert [ax.axis() for ax in panels] == [(0, 300, 200, 0)] * panel_count
    pyplot.close("all")
    assert decode_png(prediction._repr_png_()).std() > 0
    assert not pyplot.get_fignums()


def test_the_number_of_a_nucleus_at_the_bottom_edge_is_inside_the_axes():
    cells = build_cells([build_rectangle(50, 170, 40, 30)], nuclei=[(0, build_rectangle(60, 190, 10, 10))])
    ax = cells.attach_image(np.full((200, 200), 200, np.uint8)).plot(numbers=True)
    ax.figure.draw_without_rendering()
    assert ax.texts[0].get_window_extent().y0 >= ax.get_window_extent().y0
