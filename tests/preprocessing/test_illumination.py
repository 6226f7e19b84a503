"""Margins and uneven light, without the network."""

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spcnet.io import RasterImage, read_image
from spcnet.preprocessing.illumination import estimate_illumination, get_frame_box
from spcnet.preprocessing.margin import find_margin
from spcnet.preprocessing.optical_density import estimate_background_intensity
from spcnet.synthetic.smear import draw_smear


def compute_image_density(pixels):
    return estimate_illumination(RasterImage(pixels)).compute_optical_density(
        pixels, get_frame_box(pixels.shape)
    )


def compute_iou(first, second):
    return (first & second).area / (first | second).area


def compress_as_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_UNCHANGED)


@pytest.fixture(scope="module")
def field(smear):
    return (smear.pixels * 0.8).astype(np.uint8)


@given(
    widths=st.lists(st.sampled_from([0, 5, 12, 90, 700]), min_size=4, max_size=4),
    fill=st.sampled_from([0, 30, 128, 255]),
    factor=st.sampled_from([np.uint8(1), np.uint16(257), np.float32(1 / 255)]),
)
def test_a_rectangular_margin_is_found_to_the_pixel(field, widths, fill, factor):
    top, bottom, left, right = widths
    padded = np.pad(field, ((top, bottom), (left, right), (0, 0)), constant_values=fill) * factor
    assert estimate_illumination(RasterImage(padded)).box == np.s_[top : top + 480, left : left + 640]


def test_a_margin_is_found_after_jpeg_compression(field, tmp_path):
    padded = np.pad(field, ((30, 30), (30, 30), (0, 0)), constant_values=255)
    Image.fromarray(padded).save(tmp_path / "padded.jpg", quality=80)
    margin = find_margin(read_image(tmp_path / "padded.jpg").pixels)
    assert compute_iou(shapely.box(0, 0, 700, 540) - margin, shapely.box(30, 30, 670, 510)) > 0.97


@pytest.mark.parametrize(("centre", "radius"), [((320, 240), 200), ((320, 240), 330), ((200, 300), 280)])
def test_an_eyepiece_with_a_blurred_edge_and_a_noisy_surround_is_a_margin(field, centre, radius):
    opening = cv2.GaussianBlur(cv2.circle(np.zeros((480, 640), np.float32), centre, radius, 1, -1), (0, 0), 2)
    noise = np.random.default_rng(0).uniform(0, 20, field.shape)
    pixels = (field * opening[..., None] + noise * (1 - opening[..., None])).astype(np.uint8)
    frame = shapely.box(0, 0, 640, 480)
    assert compute_iou(frame - find_margin(pixels), frame & shapely.Point(centre).buffer(radius)) > 0.94


@pytest.mark.parametrize(
    ("radius", "blur_px", "surround", "glare"),
    [(220, 12, 8, 0), (220, 4, 60, 0), (220, 4, 8, 70), (340, 6, 8, 0)],
)
def test_a_phone_photograph_has_the_optical_density_of_its_field(smear, radius, blur_px, surround, glare):
    distances = np.hypot(*np.mgrid[-240:240, -320:320].astype(np.float32))[..., None] / radius
    opening = cv2.GaussianBlur(np.float32(distances < 1), (0, 0), blur_px)[..., None]
    outside = surround + glare * np.exp(-np.maximum(distances - 1, 0) / 0.15)
    exposed = smear.pixels * (1 - 0.4 * distances**2) * opening + outside * (1 - opening)
    noise = np.random.default_rng(0).normal(0, 3, distances.shape)
    pixels = compress_as_jpeg(np.clip(exposed + noise, 0, 255).astype(np.uint8))
    found = shapely.box(0, 0, 640, 480) - find_margin(pixels)
    assert shapely.Point(320, 240).buffer(radius).contains(found)
    assert found.area > 0.7 * (distances < 1).sum()
    expected = compute_image_density(smear.pixels).mean(2)
    is_stained = (expected > 0.4) & (distances[..., 0] < 0.8)
    density = compute_image_density(pixels).mean(2)
    assert density[is_stained].mean() == pytest.approx(expected[is_stained].mean(), rel=0.05)


def test_an_eyepiece_inside_white_padding_is_a_margin(field):
    opening = cv2.circle(np.zeros((480, 640), np.uint8), (320, 240), 200, 1, -1)[..., None]
    pixels = np.pad(field * opening, ((20, 20), (60, 0), (0, 0)), constant_values=255)
    found = shapely.box(0, 0, 700, 520) - find_margin(pixels)
    assert compute_iou(found, shapely.Point(380, 260).buffer(200)) > 0.94


def test_white_padding_next_to_a_saturated_background_is_found_by_the_cells_that_it_cuts():
    pixels = np.full((400, 500, 3), 255, np.uint8)
    for centre in ((80, 50), (300, 60), (150, 345), (400, 340)):
        cv2.circle(pixels, centre, 40, (150, 180, 200), -1)
    assert find_margin(pixels) is None
    pixels[:60] = pixels[340:] = 255
    assert estimate_illumination(RasterImage(compress_as_jpeg(pixels))).box == np.s_[60:340, 0:500]


def test_a_white_fill_next_to_12_bit_data_is_the_margin(field):
    pixels = np.pad(field * np.uint16(16), ((0, 0), (60, 0), (0, 0)), constant_values=65535)
    assert estimate_illumination(RasterImage(pixels)).box == np.s_[0:480, 60:700]


@pytest.mark.parametrize("has_box", [False, True])
def test_a_white_scale_bar_does_not_change_the_optical_density(smear, has_box):
    pixels = (smear.pixels * np.linspace(0.7, 0.4, 640)[:, None]).astype(np.uint8)
    expected, colour = compute_image_density(pixels), (0 if has_box else 255,) * 3
    if has_box:
        pixels[400:470, 450:630] = 255
    cv2.line(pixels, (470, 455), (610, 455), colour, 5)
    cv2.putText(pixels, "50 um", (490, 440), cv2.FONT_HERSHEY_SIMPLEX, 0.8, colour, 2)
    assert np.abs(compute_image_density(pixels) - expected)[:390].mean() < 0.01


@pytest.mark.parametrize("is_jpeg", [False, True])
@pytest.mark.parametrize("fill", ["black", "white"])
@pytest.mark.parametrize("expand", [True, False])
def test_the_corners_of_a_rotated_image_are_a_margin(field, fill, expand, is_jpeg):
    rotated = np.asarray(Image.fromarray(field).rotate(20, Image.Resampling.BILINEAR, expand, fillcolor=fill))
    is_field = np.asarray(Image.new("1", (640, 480), 1).rotate(20, expand=expand))
    margin = find_margin(compress_as_jpeg(rotated) if is_jpeg else rotated)
    assert margin.area == pytest.approx((~is_field).sum(), rel=0.15)


@pytest.mark.parametrize("is_jpeg", [False, True])
@pytest.mark.parametrize("fill", [0, 255])
def test_unscanned_tiles_are_a_margin(field, fill, is_jpeg):
    pixels = field.copy()
    pixels[125:253, 125:381] = pixels[253:381, 253:381] = pixels[:64, 512:] = fill
    expected = (
        shapely.box(125, 125, 381, 253) | shapely.box(253, 253, 381, 381) | shapely.box(512, 0, 640, 64)
    )
    assert compute_iou(find_margin(compress_as_jpeg(pixels) if is_jpeg else pixels), expected) > 0.94


@pytest.mark.parametrize("cell_count", [0, 1, 4, 30])
@pytest.mark.parametrize("exposure", [1, 1.4])
def test_the_empty_slide_is_no_margin_even_if_it_is_saturated(cell_count, exposure):
    for seed in range(3):
        pixels = draw_smear(seed, (300, 400), cell_count, 0.5, 0, pixel_size_um=0.7).pixels
        assert find_margin(np.clip(pixels * float(exposure), 0, 255).astype(np.uint8)) is None


@pytest.mark.parametrize(
    "light", [lambda x, y: 1 - 0.5 * x, lambda x, y: 1 - (x - 0.5) ** 2 - (y - 0.4) ** 2]
)
def test_uneven_light_does_not_change_the_optical_density(smear, light):
    y, x = np.mgrid[0:1:480j, 0:1:640j]
    shaded = (smear.pixels * light(x, y)[..., None]).astype(np.uint8)
    assert np.abs(compute_image_density(shaded) - compute_image_density(smear.pixels)).mean() < 0.025


def test_a_sheet_of_cells_over_half_of_the_field_is_not_shading():
    pixels = np.random.default_rng(0).normal(220, 2, (400, 400))
    pixels[:, 200:] *= 0.7
    assert compute_image_density(pixels.astype(np.uint8))[:, 220:].mean() == pytest.approx(0.35, abs=0.03)


def test_a_box_has_the_optical_density_of_the_whole_image(smear):
    pixels = (smear.pixels * np.linspace(1, 0.5, 480)[:, None, None]).astype(np.uint8)
    box = np.s_[290:400, 50:333]
    density = estimate_illumination(RasterImage(pixels)).compute_optical_density(pixels[box], box)
    assert np.abs(density - compute_image_density(pixels)[box]).mean() < 1e-3


@given(seed=st.integers(0, 100), shape=st.sampled_from([(1, 1), (3, 5), (40, 30, 3), (1, 77, 3)]))
def test_the_background_of_8_bit_pixels_is_their_percentile(seed, shape):
    pixels = np.random.default_rng(seed).integers(1, 256, shape, np.uint8)
    assert estimate_background_intensity(pixels) == pytest.approx(np.percentile(pixels, 97, axis=(0, 1)))
