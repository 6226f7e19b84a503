"""Finding the part of a frame that does not show the slide: a surround, or unscanned tiles."""

import math
from functools import cache

import cv2
import numpy as np
import shapely
from shapely import affinity

from spcnet.geometry import Array, convert_to_fixed_point
from spcnet.io.pixels import convert_to_grey
from spcnet.preprocessing.eyepiece import find_eyepiece_field

SEARCH_PX, OUTLINE_PX = 256, 4096
"""A margin is searched for on about this many pixels a side. It is then outlined on the second number."""
DARK_FRACTION = 0.25
"""A surround that is darker than this fraction of the brightest region need not be uniform."""
FILL_TOLERANCE = 0.01
"""A uniform fill varies by at most this fraction of the brightest region."""
MIN_SURROUND_PX, MIN_SURROUND_FRACTION = 4, 0.1
"""A surround is at least this thick along this fraction of the frame's edge."""
MIN_EDGE_SUPPORT = 0.8
"""The fraction of a field's edge that is not surround. The hull of scattered cells has far less."""
MIN_SHAPE_FIT = 0.985
"""Inside a uniform fill, a field covers this fraction of a rectangle or a circle. A cell covers less."""
MIN_BLOCK_PX, MIN_STRAIGHT_FRACTION = 12, 0.9
"""Unscanned tiles have nearly all of their edge in horizontal and vertical runs of at least this length."""
MAX_JITTER_PX = 2
"""Resampling and compression move a straight edge by at most this."""
RINGING_FRACTION = 1 / 3
"""JPEG ringing in a fill is below this fraction of the fill's contrast with the slide."""
MIN_CUT_FRACTION, MIN_CUT_PX = 0.15, 48
"""Next to a saturated background, padding cuts cells along this fraction of its edge, and this length."""
MAX_TEXT_BOX_FRACTION = 0.1
"""If more of the frame is pure white, that may be the saturated background and not a text box."""
SPECK_KERNEL = np.ones((3, 3), np.uint8)


def find_margin(pixels: Array) -> shapely.Geometry | None:
    """The margin of `pixels` (height, width) or (height, width, 3), in their coordinates."""
    if (margin := find_outer_margin(pixels)) is None:
        return None
    frame = shapely.box(0, 0, *pixels.shape[1::-1])
    field = frame - margin
    left, top, right, bottom = map(round, field.bounds)
    is_padding = field.area > 0.998 * field.envelope.area and (right - left) * (bottom - top) < frame.area
    # A figure's padding or a caption bar can surround another margin.
    if is_padding and (inner := find_margin(pixels[top:bottom, left:right])):
        return frame - affinity.translate(shapely.box(0, 0, right - left, bottom - top) - inner, left, top)
    return margin


def find_outer_margin(pixels: Array) -> shapely.Geometry | None:
    search_step, outline_step = (math.ceil(max(pixels.shape[:2]) / side) for side in (SEARCH_PX, OUTLINE_PX))
    sample = subsample_pixels(pixels, search_step)
    if min(sample.shape[:2]) < MIN_BLOCK_PX:
        return None
    frame = shapely.box(0, 0, *pixels.shape[1::-1])
    is_black, is_white = (find_fill(sample, fill) for fill in get_fill_values(sample))
    # Next to a white fill, 12-bit data in 16 bits would be a dark surround.
    white = float(cv2.blur(cv2.copyTo(sample, (~is_white).view(np.uint8)), (5, 5)).max())

    def scale_to_frame(geometry: shapely.Geometry, source: Array) -> shapely.Geometry:
        factors = np.divide(pixels.shape[:2], source.shape[:2])[::-1]
        return frame & shapely.transform(geometry, lambda points: points * factors)

    if field := find_eyepiece_field(convert_to_grey(sample).astype(np.float32), white):
        return frame - scale_to_frame(field, sample) or None
    get_outline_pixels = cache(lambda: subsample_pixels(pixels, outline_step))
    has_white_side = any(side.all() for side in (is_white[0], is_white[-1], is_white[:, 0], is_white[:, -1]))
    margin = find_white_padding(get_outline_pixels()) if has_white_side else shapely.Polygon()
    for low, high, is_dark in [] if margin else list_surround_ranges(pixels, sample, white):
        # A surround that is thinner than `search_step` cannot be ruled out on the sample.
        is_surround = is_in_range(sample, low, high)
        if not margin and (is_surround.mean() < 0.05 or find_field(is_surround, is_dark, tolerance=0.05)):
            margin = find_surround(is_in_range(get_outline_pixels(), low, high), is_dark)
    if not margin and max(is_black.mean(), is_white.mean()) > 0.002:
        margin = find_unscanned_tiles(get_outline_pixels())
        if 0.002 < is_white.mean() < MAX_TEXT_BOX_FRACTION:
            margin |= find_text_boxes(get_outline_pixels())
    margin = scale_to_frame(margin, get_outline_pixels()) if margin else margin
    return margin if 0 < margin.area < frame.area else None


def subsample_pixels(pixels: Array, step: int) -> Array:
    """Unlike an average, a subsample keeps the noise that tells the slide from a uniform fill."""
    size = [math.ceil(side / step) for side in pixels.shape[1::-1]]
    return pixels if step == 1 else cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def is_in_range(pixels: Array, low: Array, high: Array) -> Array:
    """(height, width): whether every channel is from `low` to `high`, each (channels,)."""
    return cv2.inRange(pixels, low.astype(float), high.astype(float)) > 0


def list_surround_ranges(pixels: Array, sample: Array, white: float) -> list[tuple[Array, Array, bool]]:
    """The lowest and highest values of each possible surround, and whether it is the dark one.

    A uniform surround covers a whole side of the frame, or all four corners.
    """
    pixels, inset = np.atleast_3d(pixels), MIN_SURROUND_PX - 1
    sides = [pixels[inset], pixels[-1 - inset], pixels[:, inset], pixels[:, -1 - inset]]
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]].astype(float)
    tolerance, fills = FILL_TOLERANCE * white, list[Array]()
    for corner in corners:
        is_new = all(np.abs(corner - fill).max() > tolerance for fill in fills)
        coverages = (is_in_range(side[None], corner - tolerance, corner + tolerance).mean() for side in sides)
        if is_new and (np.abs(corners - corner).max() <= tolerance or max(coverages) > 0.9):
            fills.append(corner)
    low, high = (np.full(pixels.shape[2], value) for value in (-white, DARK_FRACTION * white))
    is_dark = is_in_range(np.concatenate(sides)[None], low, high).mean() > MIN_SURROUND_FRACTION
    ranges = [(low, high, True)] if is_dark else []
    for fill in fills:
        is_white = np.abs(fill - get_fill_values(pixels)[1]).max() <= 2 * tolerance
        if is_white and (ringing := estimate_ringing(sample, fill.max())) > tolerance:
            ranges.append((fill - ringing, fill + ringing, False))
        ranges.append((fill - tolerance, fill + tolerance, False))
    return ranges


def find_surround(is_surround: Array, is_dark: bool) -> shapely.Geometry:
    """The part of the frame outside its field. It is empty if it is as small as a cell in a corner."""
    frame = shapely.box(0, 0, *is_surround.shape[::-1])
    if (field := find_field(is_surround, is_dark)) is None:
        return shapely.Polygon()
    is_rectangle = field.area > 0.998 * field.envelope.area
    surround = frame - (field.envelope if is_rectangle else field)
    core = surround.buffer(-MIN_SURROUND_PX / 2 + 0.1)
    if (core.buffer(MIN_SURROUND_PX) & frame.boundary).length < MIN_SURROUND_FRACTION * frame.length:
        return shapely.Polygon()
    # An eyepiece's stop is out of focus, and a rotated image's edge is interpolated.
    return surround if is_rectangle else surround.buffer(1 + math.sqrt(field.area) / 200)


def find_field(is_surround: Array, is_dark: bool, tolerance: float = 0) -> shapely.Geometry | None:
    """The convex region inside a surround, or None if `is_surround` is the background or a part of a cell.

    `tolerance` relaxes `MIN_SHAPE_FIT`, for a coarse mask.
    """
    is_field = cv2.morphologyEx((~is_surround).view(np.uint8), cv2.MORPH_OPEN, SPECK_KERNEL)
    contours = cv2.findContours(is_field, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return None
    # Small components are text or reflections in the surround.
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    points = np.concatenate([contours[index] for index in np.flatnonzero(areas >= areas.max() / 10).tolist()])
    field = convert_contour_to_polygon(cv2.convexHull(points))
    frame = shapely.box(0, 0, *is_surround.shape[::-1])
    edge = field.buffer(-2).boundary - frame.boundary.buffer(2.5)
    if edge.is_empty:
        return None
    samples = shapely.line_interpolate_point(edge, np.linspace(0, 1, 200), normalized=True)
    columns, rows = shapely.get_coordinates(samples).astype(int).T
    if is_field[rows, columns].mean() < MIN_EDGE_SUPPORT:
        return None
    shapes = [field.envelope, compute_rotated_envelope(field, frame)]
    if shapely.minimum_bounding_radius(field) > min(is_surround.shape) / 3:  # A smaller disc may be a cell.
        shapes.append(shapely.minimum_bounding_circle(field))
    fit = max(field.area / (shape & frame).area for shape in shapes)
    return field if is_dark or fit >= MIN_SHAPE_FIT - tolerance else None


def compute_rotated_envelope(field: shapely.Geometry, frame: shapely.Geometry) -> shapely.Geometry:
    """The bounding rectangle of `field` that is parallel to its longest edge inside `frame`."""
    vertices = shapely.get_coordinates(field.simplify(1.5))
    is_inside = shapely.contains_xy(frame.buffer(-2), *((vertices[1:] + vertices[:-1]) / 2).T)
    edges = np.diff(vertices, axis=0) * is_inside[:, None]
    x, y = edges[np.linalg.norm(edges, axis=1).argmax()]
    angle = math.degrees(math.atan2(y, x))
    return affinity.rotate(affinity.rotate(field, -angle, (0, 0)).envelope, angle, (0, 0))


def convert_contour_to_polygon(contour: Array) -> shapely.Geometry:
    """The polygon around the pixels of an OpenCV contour (n, 1, 2) that is convex."""
    return shapely.MultiPoint(
        (contour + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2)
    ).convex_hull


def get_fill_values(pixels: Array) -> tuple[float, float]:
    """Black and white, with which scanners and stitching programs fill what they did not capture."""
    return 0, (np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1)


def find_fill(pixels: Array, fill: float, tolerance: float = 0) -> Array:
    value = np.full(np.atleast_3d(pixels).shape[2], fill, float)
    return is_in_range(pixels, value - tolerance, value + tolerance)


def estimate_ringing(pixels: Array, fill: float) -> float:
    """How far compression may move a pixel from `fill`. It is below the contrast of nearly all the slide."""
    sample = np.atleast_3d(subsample_pixels(pixels, math.ceil(max(pixels.shape[:2]) / 64)))
    contrasts = np.abs(sample.astype(np.float32) - fill).max(2)
    contrasts = contrasts[contrasts > FILL_TOLERANCE * contrasts.max()]
    return RINGING_FRACTION * float(np.percentile(contrasts, 20)) if contrasts.size else 0


def find_white_padding(pixels: Array) -> shapely.Geometry:
    """White bands along the frame's sides, found by the cells that they cut in a straight line.

    Unlike `find_surround`, this needs no contrast between the padding and the empty slide.
    """
    white, (height, width) = get_fill_values(pixels)[1], pixels.shape[:2]
    is_stained = ~find_fill(pixels, white, 0.1 * white)
    row_counts, column_counts = (np.count_nonzero(is_stained, axis) for axis in (1, 0))
    top, bottom = (measure_padding(counts, width) for counts in (row_counts, row_counts[::-1]))
    left, right = (measure_padding(counts, height) for counts in (column_counts, column_counts[::-1]))
    return shapely.box(0, 0, width, height) - shapely.box(left, top, width - right, height - bottom)


def measure_padding(stained_counts: Array, length: int) -> int:
    """The number of leading lines of `length` pixels without stain, or 0 unless the stain starts abruptly."""
    depth = int((stained_counts > 0.02 * length).argmax())
    edge_count, inner_count = (stained_counts[depth : depth + count].max() for count in (2, MIN_BLOCK_PX))
    is_cut = edge_count >= max(MIN_CUT_FRACTION * length, MIN_CUT_PX, 0.7 * inner_count)
    return depth if is_cut and depth >= MIN_SURROUND_PX and not stained_counts[: depth // 2].any() else 0


def find_text_boxes(pixels: Array) -> shapely.Geometry:
    """White rectangles with anything on them, such as a scale bar. They would bias the background."""
    white = get_fill_values(pixels)[1]
    mask = find_fill(pixels, white, estimate_ringing(pixels, white)).view(np.uint8)
    boxes = []
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        is_large = min(width, height) >= MIN_BLOCK_PX and width * height < MAX_TEXT_BOX_FRACTION * mask.size
        if is_large and cv2.contourArea(contour) > 0.97 * (width - 1) * (height - 1):
            boxes.append(shapely.box(left - 1, top - 1, left + width + 1, top + height + 1))
    return shapely.union_all(boxes)


def find_unscanned_tiles(pixels: Array) -> shapely.Geometry:
    """Regions of pure black or white whose edges are horizontal and vertical. They may be empty."""
    frame, blocks = shapely.box(0, 0, *pixels.shape[1::-1]), []
    for fill in get_fill_values(pixels):
        if np.count_nonzero(find_fill(pixels, fill)) < MIN_BLOCK_PX**2:
            continue
        is_fill = find_fill(pixels, fill, estimate_ringing(pixels, fill))
        mask = cv2.morphologyEx(is_fill.view(np.uint8), cv2.MORPH_OPEN, np.ones((MIN_BLOCK_PX | 1,) * 2))
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        rings = {index: [contour[:, 0] + 0.5] for index, contour in enumerate(contours)}
        for index, parent in enumerate(hierarchy[0, :, 3] if contours else []):
            if parent >= 0:
                rings[parent] += rings.pop(index)
        for shell, *holes in rings.values():
            if len(shell) >= 4 and has_straight_edges([shell, *holes], is_fill):
                blocks.append(shapely.Polygon(shell, holes).buffer(1.5, join_style="mitre"))
    return shapely.union_all(blocks) & frame


def has_straight_edges(rings: list[Array], is_fill: Array) -> bool:
    """Whether `rings` of vertices (n, 2) are mostly long axis-parallel runs, apart from the frame's edge."""
    rings = [cv2.approxPolyDP(ring.astype(np.float32), MAX_JITTER_PX, closed=True)[:, 0] for ring in rings]
    starts, ends = np.concatenate(rings), np.concatenate([np.roll(ring, -1, 0) for ring in rings])
    midpoints, steps = (starts + ends) / 2, np.abs(ends - starts)
    is_inside = ((midpoints > 1) & (midpoints < np.array(is_fill.shape[::-1]) - 1)).all(1)
    lengths = steps.max(1) * is_inside
    is_straight = (steps.min(1) <= np.minimum(MAX_JITTER_PX, lengths / 30)) & (lengths >= 2 * MIN_BLOCK_PX)
    return bool(lengths @ is_straight > MIN_STRAIGHT_FRACTION * lengths.sum())


def draw_margin(margin: shapely.Geometry, box: tuple[slice, slice], shape: tuple[int, ...]) -> Array:
    """Whether each pixel is in `margin`, for an array of `shape` that shows `box` (rows, columns)."""
    rows, columns = box
    origin = np.array([columns.start, rows.start])
    factors = np.divide(shape[1::-1], np.array([columns.stop, rows.stop]) - origin)
    mask = np.zeros(shape[:2], np.uint8)
    visible = margin & shapely.box(columns.start, rows.start, columns.stop, rows.stop)
    for polygon in shapely.get_parts(visible):
        rings = [(shapely.get_coordinates(ring) - origin) * factors for ring in shapely.get_rings(polygon)]
        cv2.fillPoly(mask, [convert_to_fixed_point(ring) for ring in rings], 1, shift=4)
    return mask.view(bool)
