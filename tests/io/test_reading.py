"""An image gives the same cells in every file format, and ambiguous or invalid input raises an error."""

import pickle
import struct
import zlib
from unittest.mock import Mock

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image
from PIL.ImageOps import exif_transpose

from spcnet import SPCNetError
from spcnet.io import is_image, read_image, read_page_count
from spcnet.io.raster import PageSelectionError, apply_orientation
from tests.helpers.datasets import SHARED, assert_same_cells, compute_best_ious, needs_shared


def to_grey(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def write_heic(image, path, **options):
    pillow_heif.from_pillow(image).save(path, quality=80, enc_params={"preset": "ultrafast"}, **options)


def write_focus_stack(rgb, path):
    blurred, left = cv2.GaussianBlur(rgb, (0, 0), 4), (np.arange(rgb.shape[1]) < rgb.shape[1] / 2)[:, None]
    planes = [np.where(left, rgb, blurred), blurred, np.where(left, blurred, rgb)]
    tifffile.imwrite(path, np.stack(planes), ome=True, metadata={"axes": "ZYXS"}, photometric="rgb")


LOSSLESS_WRITERS = {
    "a.bmp": lambda rgb, path: Image.fromarray(rgb).save(path),
    "a.webp": lambda rgb, path: Image.fromarray(rgb).save(path, lossless=True),
    "frottis é 1.PNG": lambda rgb, path: Image.fromarray(rgb).save(path),
    "png.tif": lambda rgb, path: Image.fromarray(rgb).save(path, "PNG"),
    "tiff.jpg": lambda rgb, path: Image.fromarray(rgb).save(path, "TIFF"),
    "alpha.png": lambda rgb, path: Image.fromarray(rgb).convert("RGBA").save(path),
    "grey-alpha.png": lambda rgb, path: Image.fromarray(to_grey(rgb)).convert("LA").save(path),
    "grey-palette.png": lambda rgb, path: Image.fromarray(to_grey(rgb)).convert("P").save(path),
    "grey-palette.tif": lambda rgb, path: Image.fromarray(to_grey(rgb)).convert("P").save(path),
    "cmyk.tif": lambda rgb, path: Image.fromarray(rgb).convert("CMYK").save(path),
    "12-bit.png": lambda rgb, path: path.write_bytes(imagecodecs.png_encode(rgb.astype(np.uint16) * 16)),
    "16-bit.tif": lambda rgb, path: tifffile.imwrite(path, rgb.astype(np.uint16) * 257, byteorder=">"),
    "grey-float.tif": lambda rgb, path: tifffile.imwrite(path, to_grey(rgb) / np.float32(255)),
    "grey-white-is-zero.tif": lambda rgb, path: tifffile.imwrite(
        path, 255 - to_grey(rgb), photometric="miniswhite"
    ),
    "planar.tif": lambda rgb, path: tifffile.imwrite(
        path, rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "grey-white-is-zero-12.tif": lambda rgb, path: tifffile.imwrite(
        path, (255 - to_grey(rgb)).astype(np.uint16) * 16, photometric="miniswhite"
    ),
    "spare-sample.tif": lambda rgb, path: tifffile.imwrite(
        path, np.dstack([rgb, rgb[::-1, :, 0]]), photometric="rgb", extrasamples=[0]
    ),
    "tiled.tif": lambda rgb, path: tifffile.imwrite(path, rgb, tile=(128, 128), compression="lzw"),
    "channels.ome.tif": lambda rgb, path: tifffile.imwrite(
        path, rgb.transpose(2, 0, 1), photometric="minisblack", metadata={"axes": "CYX"}
    ),
}
LOSSY_WRITERS = {
    "a.jpg": lambda rgb, path: Image.fromarray(rgb).save(path, quality=95),
    "cmyk.jpg": lambda rgb, path: Image.fromarray(rgb).convert("CMYK").save(path, quality=95),
    "a.avif": lambda rgb, path: Image.fromarray(rgb).save(path, quality=95, speed=10),
    "a.heic": lambda rgb, path: write_heic(Image.fromarray(rgb), path),
    "jpeg.tif": lambda rgb, path: tifffile.imwrite(path, rgb, compression="jpeg"),
    "focus.ome.tif": write_focus_stack,
}


@pytest.fixture(scope="module")
def grey_cells(model, smear):
    return model.segment(to_grey(smear.pixels))


@pytest.mark.parametrize("name", LOSSLESS_WRITERS)
def test_each_lossless_format_gives_the_same_cells(model, smear, cells, grey_cells, tmp_path, name):
    """A model may read colour, so the files named grey-* are compared with the grey array."""
    LOSSLESS_WRITERS[name](smear.pixels, tmp_path / name)
    expected = grey_cells if name.startswith("grey-") else cells
    assert_same_cells(model.segment(tmp_path / name).polygons, expected.polygons, iou=0.9)


@pytest.mark.parametrize("name", LOSSY_WRITERS)
def test_a_lossy_format_or_a_focus_stack_gives_nearly_the_same_cells(model, smear, cells, tmp_path, name):
    LOSSY_WRITERS[name](smear.pixels, tmp_path / name)
    assert np.abs(read_image(tmp_path / name).pixels - smear.pixels.astype(float)).mean() < 2
    assert (compute_best_ious(cells.polygons, model.segment(tmp_path / name).polygons) > 0.9).mean() > 0.8


@pytest.mark.parametrize(
    ("axes", "cause"), [("TYX", "5 time points"), ("CYX", "5 channels"), ("QYX", "5 pages")]
)
def test_a_file_with_several_pages_requires_a_page_number(tmp_path, axes, cause):
    pages = np.arange(5, dtype=np.uint8)[:, None, None] * np.ones((20, 20), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pages, metadata={"axes": axes})
    with pytest.raises(SPCNetError, match=f"{cause}.*--page"):
        read_image(tmp_path / "a.tif")
    image = read_image(tmp_path / "a.tif", page=4)
    assert (image.pixels == 3).all()
    assert image.page_count == read_page_count(tmp_path / "a.tif") == 5


@pytest.mark.parametrize("page", [None, 0, 6])
def test_a_page_error_is_typed_and_picklable(tmp_path, page):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 20, 20), np.uint8), metadata={"axes": "TYX"})
    with pytest.raises(SPCNetError) as raised:
        read_image(tmp_path / "a.tif", page)
    cause = pickle.loads(pickle.dumps(raised.value.__cause__))
    assert isinstance(cause, PageSelectionError)
    assert (cause.page_count, cause.page_kind) == (5, "time points")
    assert str(raised.value) == f"{tmp_path / 'a.tif'}: {cause}"


@pytest.mark.parametrize("content", [None, b"", b"text", b"II*\0\xff\xff"], ids=repr)
def test_the_cause_of_a_file_error_has_its_message_without_the_path(tmp_path, content):
    path = tmp_path / "a.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SPCNetError) as raised:
        read_image(path)
    cause = raised.value.__cause__
    assert isinstance(cause, SPCNetError) and path.name not in str(cause)
    assert str(raised.value) == f"{path}: {cause}"


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.webp", "a.avif", "a.heic"])
def test_a_truncated_file_is_rejected(smear, tmp_path, name):
    write_file = LOSSY_WRITERS.get(name, lambda rgb, path: Image.fromarray(rgb).save(path))
    write_file(smear.pixels, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SPCNetError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_file_that_claims_too_many_pixels_is_rejected_before_it_is_decoded(tmp_path, side):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(SPCNetError, match="limit of 160 megapixels"):
        read_image(path)


@pytest.mark.parametrize(
    "array", [np.zeros((3, 40, 40)), np.zeros((0, 4)), np.full((9, 9), np.nan), np.zeros(9)]
)
def test_an_array_that_is_not_an_image_is_rejected(array):
    with pytest.raises(SPCNetError, match=r"shape|NaN"):
        read_image(array)


@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "rgb"])
@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", "uint16"), ("tif", "uint16"), ("tif", "int32"), ("tif", "float32")]
)
def test_pixels_deeper_than_8_bits_keep_their_values(tmp_path, suffix, dtype, channels):
    expected = np.random.default_rng(0).uniform(0, 2**16, (20, 30, *channels)).astype(dtype)
    path = tmp_path / f"a.{suffix}"
    if suffix == "png":
        path.write_bytes(imagecodecs.png_encode(expected))
    else:
        tifffile.imwrite(path, expected, photometric="rgb" if channels else "minisblack")
    assert np.array_equal(read_image(path).pixels, expected)


def assert_matches_pillow(pixels, path):
    """Compares opaque pixels on a scale of 0 to 255. Pillow keeps 16 bits only for grey images."""
    with Image.open(path) as file:
        reference = file.copy()
    if reference.mode.startswith("I;16"):
        is_opaque = np.asarray(reference) != reference.info.get("transparency", -1)
        assert np.array_equal(pixels[is_opaque], np.asarray(reference)[is_opaque]), path
        return
    expected = np.asarray(reference.convert("RGBA"), float)
    white_level = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    errors = np.abs(np.atleast_3d(pixels) * (255 / white_level) - expected[..., :3])
    assert errors[expected[..., 3] == expected[..., 3].max()].mean() < 6, path


@needs_shared
def test_every_sample_file_is_read_as_pillow_shows_it_or_requires_a_page_number():
    multipage_files, compared_dtypes = [], set()
    for path in sorted(p for p in (SHARED / "formats").glob("*/*") if not p.name.startswith("LICENSE")):
        try:
            image = read_image(path)
        except SPCNetError as error:
            assert "--page" in str(error)
            multipage_files.append(path.name)
            image = read_image(path, page=1)
        if path.parent.name in ("ome-tiff", "slides"):
            assert image.to_rgb8().std() > 0
            continue
        assert_matches_pillow(image.pixels, path)
        compared_dtypes.add(image.pixels.dtype.name)
    assert compared_dtypes == {"uint8", "uint16", "float32"}
    assert multipage_files == ["multipage.tiff"]


def test_unrelated_slices_are_not_merged_as_a_focus_stack(smear, tmp_path):
    slices = np.stack([to_grey(smear.pixels), to_grey(smear.pixels)[::-1]])
    tifffile.imwrite(tmp_path / "a.tif", slices, imagej=True, metadata={"axes": "ZYX"})
    for source in (tmp_path / "a.tif", Image.open(tmp_path / "a.tif")):
        with pytest.raises(SPCNetError, match="--page"):
            read_image(source)
        assert np.array_equal(read_image(source, page=2).pixels, slices[1])
    assert read_page_count(tmp_path / "a.tif") == read_image(tmp_path / "a.tif", 1).page_count == 2


def test_a_focus_stack_is_one_page(smear, tmp_path):
    write_focus_stack(smear.pixels, path := tmp_path / "a.ome.tif")
    assert read_page_count(path) == read_image(path, page=2).page_count == 1


@pytest.mark.parametrize("is_flagged", [False, True])
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("thumbnail_shape", [(60, 80), (96, 96)])
@pytest.mark.parametrize("options", [{}, {"metadata": None}], ids=["shaped", "generic"])
def test_a_thumbnail_is_not_a_page(smear, tmp_path, is_flagged, is_first, thumbnail_shape, options):
    images = [(smear.pixels, 0), (cv2.resize(smear.pixels, thumbnail_shape[::-1]), int(is_flagged))]
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for pixels, subfile_type in reversed(images) if is_first else images:
            file.write(pixels, subfiletype=subfile_type, **options)
    assert read_page_count(path) == 1
    with Image.open(path) as pillow_image:
        assert np.array_equal(read_image(pillow_image).pixels, smear.pixels)
    assert np.array_equal(read_image(path).pixels, smear.pixels)


@pytest.mark.parametrize("options", [{}, {"metadata": None}], ids=["shaped", "generic"])
@pytest.mark.parametrize("shape", [(300, 500), (300, 400)])
def test_a_second_image_of_another_size_is_a_page(smear, tmp_path, shape, options):
    second = smear.pixels[: shape[0], : shape[1]]
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(smear.pixels, **options)
        file.write(second, **options)
    assert read_page_count(path) == 2
    assert np.array_equal(read_image(path, page=2).pixels, second)


@pytest.mark.parametrize("axes", ["TYX", "TCYX", "CTYX", "TYXS", "TSYX"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "rowsperstrip": 7}, {"tile": (16, 16)}])
def test_page_selects_the_time_point_in_every_layout(tmp_path, axes, options):
    sizes = {"T": 2, "C": 3, "S": 3, "Y": 20, "X": 30}
    data = np.random.default_rng(0).integers(0, 4096, [sizes[axis] for axis in axes], np.uint16)
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", data, photometric=photometric, metadata={"axes": axes}, **options)
    expected = data.transpose([axes.index(axis) for axis in "TYXCS" if axis in axes])[1]
    assert np.array_equal(read_image(tmp_path / "a.tif", page=2).pixels, expected)


def create_exif(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_read_as_stored_and_the_orientation_is_reported(smear, tmp_path, suffix, orientation):
    stored = Image.fromarray(smear.pixels[:40, :60])
    stored.save(plain_path := tmp_path / f"plain.{suffix}")
    stored.save(path := tmp_path / f"a.{suffix}", exif=create_exif(orientation))
    image = read_image(path)
    assert image.orientation == orientation
    assert np.array_equal(image.pixels, read_image(plain_path).pixels)
    with Image.open(path) as pillow_image:
        assert np.array_equal(read_image(pillow_image).pixels, pillow_image)
        assert np.array_equal(apply_orientation(image.pixels, orientation), exif_transpose(pillow_image))


@pytest.mark.parametrize("suffix", ["avif", "heic"])
@pytest.mark.parametrize("orientation", [2, 6])
def test_heic_and_avif_are_read_upright(tmp_path, suffix, orientation):
    stored = np.full((64, 96, 3), 220, np.uint8)
    stored[:16, :32] = 40
    path, exif = tmp_path / f"a.{suffix}", create_exif(orientation).tobytes()
    (write_heic if suffix == "heic" else Image.Image.save)(Image.fromarray(stored), path, exif=exif)
    image = read_image(path)
    assert image.orientation == 1
    assert np.abs(image.pixels - apply_orientation(stored, orientation).astype(float)).mean() < 3
    assert is_image(path.rename(tmp_path / "no-suffix"))


def test_a_10_bit_heic_keeps_its_depth(tmp_path):
    ramp = np.tile(np.arange(30_000, 30_000 + 64 * 64, 64, np.uint16)[None, :, None], (64, 1, 3))
    pillow_heif.from_bytes("RGB;16", (64, 64), ramp.tobytes()).save(tmp_path / "a.heic", quality=-1)
    pixels = read_image(tmp_path / "a.heic").pixels
    assert pixels.dtype == np.uint16
    assert np.abs(pixels - ramp.astype(float)).max() < 128


def test_an_avif_is_not_subject_to_pillows_lower_pixel_limit(tmp_path, monkeypatch):
    Image.new("RGB", (100, 100), (200, 200, 200)).save(tmp_path / "a.avif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    assert np.abs(read_image(tmp_path / "a.avif").pixels - 200.0).max() < 2


@pytest.mark.parametrize("suffix", ["avif", "heic", "webp", "gif"])
def test_page_selects_a_frame_of_a_sequence(tmp_path, suffix):
    first, second = (Image.new("RGB", (64, 64), (value,) * 3) for value in (100, 200))
    if suffix == "heic":
        (file := pillow_heif.from_pillow(first)).add_from_pillow(second)
        file.save(path := tmp_path / "a.heic")
    else:
        first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    image = read_image(path, page=2)
    assert image.page_count == read_page_count(path) == 2
    assert np.abs(image.pixels - 200.0).max() < 3


def test_the_error_for_an_unsupported_format_names_it(tmp_path):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE" + bytes(100))
    with pytest.raises(SPCNetError, match=r"Zeiss CZI.*OME-TIFF"):
        read_image(tmp_path / "a.czi")


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(12, "Cannot allocate memory"), RuntimeError("can't start new thread")]
)
def test_a_failed_allocation_is_not_reported_as_damage(tmp_path, monkeypatch, error):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((20, 20), np.uint8))
    monkeypatch.setattr(tifffile.TiffPageSeries, "asarray", Mock(side_effect=error))
    with pytest.raises(MemoryError):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", ["HWC", "CHW", "NCHW", "HW", "1HW"])
def test_a_tensor_is_read_like_its_array(smear, dtype, layout):
    expected = smear.pixels if "C" in layout else to_grey(smear.pixels)
    tensor = torch.tensor(expected).to(dtype).requires_grad_(dtype.is_floating_point)
    if layout.endswith("CHW"):
        tensor = tensor.permute(2, 0, 1)
    assert np.array_equal(read_image(tensor[None] if layout[0] in "N1" else tensor).pixels, expected)


@pytest.mark.parametrize(
    ("tensor", "cause"), [(torch.ones(2, 3, 9, 9), "batch"), (torch.ones(9, 9, device="meta"), "converted")]
)
def test_a_tensor_that_is_not_one_image_is_rejected(tensor, cause):
    with pytest.raises(SPCNetError, match=cause):
        read_image(tensor)
