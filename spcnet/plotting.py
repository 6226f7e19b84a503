"""Pictures of results: matplotlib plots, and the PNG images that notebooks display."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from spcnet.cells import Cells
from spcnet.crops import compute_crop_boxes, convert_box_to_slices
from spcnet.errors import SPCNetError
from spcnet.exports.overlay import compute_number_positions, draw_overlay, format_cell_numbers
from spcnet.exports.palette import PALETTE, assign_cell_colours
from spcnet.geometry import Array
from spcnet.image_reference import format_page_suffix
from spcnet.io import RasterImage, Slide
from spcnet.io.pixels import resize_image
from spcnet.io.raster import convert_to_rgb8
from spcnet.polygons import Box

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from spcnet.postprocessing.prediction import Prediction

PLOT_SIDE_PX, NOTEBOOK_SIDE_PX, GALLERY_SIDE_PX = 3000, 900, 400
"""The longer side to which a larger image is reduced."""
CROP_PADDING_PX = 6
"""At the working scale."""
MAX_NUMBERED_CELLS = 2000
MAX_GALLERY_CELLS = 400
MAX_NOTEBOOK_NUMBERED_CELLS = 100


def select_view_box(cells: Cells, crop: bool) -> Box:
    """The whole image, or with `crop` the padded bounding box of all `cells`."""
    if not crop or not len(cells):
        return 0, 0, cells.shape[1], cells.shape[0]
    boxes = np.array(compute_crop_boxes(cells, math.ceil(CROP_PADDING_PX / cells.settings.zoom)))
    left, top, right, bottom = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)]).tolist()
    return left, top, right, bottom


def compute_view_zoom(box: Box, max_side_px: int) -> float:
    return min(1, max_side_px / max(box[2] - box[0], box[3] - box[1]))


def read_display_image(cells: Cells) -> RasterImage | Slide:
    """A slide, or else the image as 8-bit RGB, so that all its regions get the same white level."""
    image = cells.read_image()
    return image if isinstance(image, Slide) else RasterImage(image.to_rgb8())


def read_view(image: RasterImage | Slide, box: Box, max_side_px: int) -> Array:
    """The uint8 RGB pixels of `box`, reduced to at most `max_side_px` a side."""
    zoom = compute_view_zoom(box, max_side_px)
    if isinstance(image, RasterImage):
        return resize_image(image.pixels[convert_box_to_slices(box)], zoom)
    left, top, right, bottom = (int(edge * zoom) for edge in box)
    return convert_to_rgb8(image.read(zoom, np.s_[top : max(bottom, top + 1), left : max(right, left + 1)]))


def read_view_or_blank(cells: Cells, box: Box, max_side_px: int) -> Array:
    """As `read_view`, but white if the image is unavailable: displaying a value must not raise."""
    try:
        return read_view(read_display_image(cells), box, max_side_px)
    except SPCNetError:
        zoom = compute_view_zoom(box, max_side_px)
        height, width = (math.ceil(side * zoom) for side in (box[3] - box[1], box[2] - box[0]))
        return np.full((height, width, 3), 255, np.uint8)


def show_image(ax: "Axes", pixels: Array, box: Box, pixel_aspect: float, **options: Any) -> Any:
    """Show `pixels` over `box`, so that the axes' coordinates are the image's."""
    left, top, right, bottom = box
    ax.set_axis_off()
    return ax.imshow(pixels, extent=(left, right, bottom, top), aspect=pixel_aspect, **options)


def draw_cells(ax: "Axes", cells: Cells, rgb: Array, box: Box, numbers: bool = False) -> None:
    from matplotlib.collections import PolyCollection

    show_image(ax, rgb, box, cells.pixel_aspect)
    colours = np.array(PALETTE)[assign_cell_colours(cells.polygons)]
    for polygons, edge_colours in ((cells.polygons, colours), (cells.nuclei, colours[cells.nucleus_cells])):
        outlines = PolyCollection(
            list(polygons), facecolors="none", edgecolors=edge_colours.tolist(), linewidths=1
        )
        ax.add_collection(outlines, autolim=False)
    if numbers:
        background = {"boxstyle": "square,pad=0.1", "facecolor": "black", "alpha": 0.6, "linewidth": 0}
        # A number hangs below its position, so the bottom edge would clip it.
        positions = np.minimum(compute_number_positions(cells), [np.inf, box[3] - 0.03 * (box[3] - box[1])])
        for text, (x, y) in zip(format_cell_numbers(cells), positions, strict=True):
            ax.text(
                x, y, text, color="white", fontsize=8, ha="center", va="top", bbox=background, clip_on=True
            )


def plot_cells(
    cells: Cells, ax: "Axes | None" = None, *, numbers: bool = False, crop: bool = False
) -> "Axes":
    """See `Cells.plot`."""
    if numbers and len(cells) > MAX_NUMBERED_CELLS:
        raise SPCNetError(
            f"numbers=True takes at most {MAX_NUMBERED_CELLS} cells, got {len(cells)}; select fewer"
        )
    box = select_view_box(cells, crop)
    rgb = read_view(read_display_image(cells), box, PLOT_SIDE_PX)
    if ax is None:
        from matplotlib import pyplot

        height_inches = 8 * min(max(rgb.shape[0] * cells.pixel_aspect / rgb.shape[1], 0.25), 1.25)
        _, ax = pyplot.subplots(figsize=(8, height_inches), layout="constrained")
    draw_cells(ax, cells, rgb, box, numbers)
    return ax


def plot_gallery(
    cells: Iterable[Cells], titles: Iterable[str] | None = None, column_count: int = 6
) -> "Figure":
    """A sheet with one panel for each cell, in order. `cells` is one result, or selections from several.

    `titles` has one entry for each cell, by default its image's name and its number.
    """
    from matplotlib import pyplot

    selections = [cells] if isinstance(cells, Cells) else list(cells)
    if not 1 <= (cell_count := sum(map(len, selections))) <= MAX_GALLERY_CELLS:
        raise SPCNetError(f"a gallery takes 1 to {MAX_GALLERY_CELLS} cells, got {cell_count}")
    if column_count < 1:
        raise SPCNetError(f"column_count must be at least 1, got {column_count}")
    single_cells = [cell for selection in selections for cell in selection]
    titles = list(map(format_default_title, single_cells) if titles is None else titles)
    if len(titles) != cell_count:
        raise SPCNetError(f"titles must have one entry for each of the {cell_count} cells, got {len(titles)}")
    frames = compute_gallery_frames(single_cells)
    boxes = [clip_box(frame, cell.shape) for frame, cell in zip(frames, single_cells, strict=True)]
    views = read_gallery_views(single_cells, boxes)
    column_count = min(column_count, cell_count)
    row_count = math.ceil(cell_count / column_count)
    figure = pyplot.figure(figsize=(2 * column_count, 2.2 * row_count), layout="constrained")
    for index, (cell, rgb, box, title) in enumerate(zip(single_cells, views, boxes, titles, strict=True)):
        ax = figure.add_subplot(row_count, column_count, index + 1)
        draw_cells(ax, cell, rgb, box)
        ax.set(xlim=frames[index][::2], ylim=frames[index][::-2])
        ax.set_title(title, fontsize=8, parse_math=False)
    return figure


def compute_gallery_frames(single_cells: Sequence[Cells]) -> Array:
    """(cells, 4): a square box round each cell, all of one size at the working scale."""
    boxes = np.array([select_view_box(cell, crop=True) for cell in single_cells])
    zooms_xy = np.array(
        [[cell.settings.zoom, cell.settings.zoom * cell.pixel_aspect] for cell in single_cells]
    )
    half_sides = ((boxes[:, 2:] - boxes[:, :2]) * zooms_xy).max() / zooms_xy / 2
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.hstack([np.floor(centres - half_sides), np.ceil(centres + half_sides)]).astype(int)


def clip_box(box: Array, shape: tuple[int, int]) -> Box:
    left, top, right, bottom = np.clip(box, 0, shape[::-1] * 2).tolist()
    return left, top, right, bottom


def format_default_title(cell: Cells) -> str:
    name = cell.source.name + format_page_suffix(cell.page) if cell.source else ""
    return f"{name} #{format_cell_numbers(cell)[0]}"


def read_gallery_views(single_cells: Sequence[Cells], boxes: Sequence[Box]) -> list[Array]:
    """Decodes each image once, and holds one at a time."""
    views: dict[int, Array] = {}
    for source in dict.fromkeys(cell.source for cell in single_cells):
        indices = [index for index, cell in enumerate(single_cells) if cell.source is source]
        image = read_display_image(single_cells[indices[0]])
        views |= {index: read_view(image, boxes[index], GALLERY_SIDE_PX) for index in indices}
    return [views[index] for index in range(len(single_cells))]


def render_cells_png(cells: Cells) -> bytes:
    """The whole image, or a close-up if `cells` is a selection of one."""
    box = select_view_box(cells, crop=len(cells) == 1 and cells.assigned_numbers is not None)
    rgb = read_view_or_blank(cells, box, NOTEBOOK_SIDE_PX)
    overlay = draw_overlay(cells, rgb, len(cells) <= MAX_NOTEBOOK_NUMBERED_CELLS, box)
    Image.fromarray(overlay).save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def draw_prediction(figure: "Figure", prediction: "Prediction", cells: Cells, rgb: Array) -> None:
    """The probability map, the distance map and `cells`. With `maps=False`, only `cells`."""
    box = select_view_box(cells, crop=False)
    maps: list[tuple[str, Array, dict[str, Any]]] = []
    if prediction.probability.size:
        maps = [
            ("Object probability", prediction.probability, {"cmap": "magma", "vmin": 0, "vmax": 1}),
            ("Mean ray length (px)", prediction.distances_px.mean(0), {"cmap": "viridis"}),
        ]
    aspect = min(max(cells.shape[0] * cells.pixel_aspect / cells.shape[1], 0.25), 1.5)
    figure.set_size_inches(4.5 * (len(maps) + 1), 4.5 * aspect + 1)
    figure.set_layout_engine("compressed")
    *map_axes, cells_ax = figure.subplots(1, len(maps) + 1, sharex=True, sharey=True, squeeze=False)[0]
    for ax, (title, values, options) in zip(map_axes, maps, strict=True):
        figure.colorbar(
            show_image(ax, values, box, cells.pixel_aspect, **options), location="bottom", aspect=40
        )
        ax.set_title(title)
    draw_cells(cells_ax, cells, rgb, box)
    cells_ax.set_title(f"{len(cells)} cell{'s' * (len(cells) != 1)}")


def decode_for_display(prediction: "Prediction", **decode_options: Any) -> Cells:
    """`decode`, with a default `prob_threshold` that is not below the prediction's `lowest_score`."""
    if decode_options.get("prob_threshold") is None:
        decode_options["prob_threshold"] = max(prediction.config.prob_threshold, prediction.lowest_score)
    return prediction.decode(**decode_options)


def plot_prediction(prediction: "Prediction", **decode_options: Any) -> "Figure":
    """The maps beside the polygons of `prediction.decode(**decode_options)`."""
    from matplotlib import pyplot

    cells = decode_for_display(prediction, **decode_options)
    rgb = read_view(read_display_image(cells), select_view_box(cells, crop=False), PLOT_SIDE_PX)
    draw_prediction(figure := pyplot.figure(), prediction, cells, rgb)
    return figure


def render_prediction_png(prediction: "Prediction") -> bytes:
    """Does not use pyplot, which would display the figure a second time."""
    from matplotlib.figure import Figure

    cells = decode_for_display(prediction)
    rgb = read_view_or_blank(cells, select_view_box(cells, crop=False), NOTEBOOK_SIDE_PX)
    draw_prediction(figure := Figure(), prediction, cells, rgb)
    figure.savefig(buffer := BytesIO(), format="png", dpi=90)
    return buffer.getvalue()
