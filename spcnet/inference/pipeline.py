"""The steps from a decoded image to its `Prediction`."""

import shapely

from spcnet.config import Config
from spcnet.inference.dense_maps import expand_maps
from spcnet.inference.executors import TaskMapper
from spcnet.inference.predictor import run_network
from spcnet.inference.scale_estimation import estimate_scale
from spcnet.inference.scale_search import search_scale
from spcnet.io import RasterImage, Slide
from spcnet.network.network import Network
from spcnet.postprocessing.prediction import Prediction
from spcnet.preprocessing.intensity_checks import INVERTED_WARNING
from spcnet.preprocessing.scale import SCALE_WARNINGS, Scale, contradicts_pixel_size
from spcnet.preprocessing.symmetry import Symmetry
from spcnet.preprocessing.tile_sources import PreparedImage

POLARITY_SAMPLE_PX = 2048


def find_scale(network: Network, prepared: PreparedImage) -> Scale:
    """The scale that the cells show. For a slide it is that of the metadata, unless the two disagree."""
    config, image = network.config, prepared.image
    scale = (estimate_scale if config.scale_widths else search_scale)(network, prepared.read_scale_sample())
    if (
        isinstance(image, Slide)
        and image.pixel_size_um
        and not contradicts_pixel_size(scale, image.pixel_size_um, config)
    ):
        return Scale(image.pixel_size_um / config.pixel_size_um, "metadata")
    return scale


def check_pixel_size(config: Config, size_um: float | None, scale: Scale) -> tuple[float | None, list[str]]:
    """The metadata's pixel size `size_um`, or None with a warning if `scale` contradicts it."""
    if not (size_um and contradicts_pixel_size(scale, size_um, config)):
        return size_um, []
    return None, [
        f"the file's pixel size of {size_um:.3g} µm contradicts the cells, which show about "
        f"{scale.zoom * config.pixel_size_um:.2g} µm, so nothing is measured in µm; give the pixel size"
    ]


def predict_image(
    network: Network,
    prepared: PreparedImage,
    scale: Scale,
    given_pixel_size_um: float | None,
    with_maps: bool,
    lowest_score: float,
    symmetries: tuple[Symmetry, ...],
    task_mapper: TaskMapper | None,
) -> Prediction:
    image, illumination, config = prepared.image, prepared.illumination, network.config
    source, factors, offset = prepared.create_tile_source(scale.zoom, config.input_channels)
    output = run_network(network, source, lowest_score, with_maps, task_mapper, symmetries)
    unscanned = shapely.transform(output.decode_margin(), lambda points: points * factors)
    pixel_size_um, warnings = check_pixel_size(
        config, None if given_pixel_size_um else image.pixel_size_um, scale
    )
    if scale.source in SCALE_WARNINGS:
        warnings.append(SCALE_WARNINGS[scale.source])
    warnings += [
        warning
        for warning in illumination.warnings
        if warning != INVERTED_WARNING or is_inverted(network, prepared)
    ]
    return Prediction(
        image.shape,
        scale,
        given_pixel_size_um or pixel_size_um,
        config,
        output.proposals.scale_coordinates(factors, offset),
        *expand_maps(network, output.probability, output.distances, illumination.box, image.shape),
        lowest_score,
        pixel_aspect=image.pixel_aspect,
        margin=illumination.margin or unscanned or None,
        warnings=tuple(warnings),
    )


def is_inverted(network: Network, prepared: PreparedImage) -> bool:
    """Whether the network finds clearly better cells in the image's negative."""
    sample = prepared.read_scale_sample()
    top, left = (max(0, (side - POLARITY_SAMPLE_PX) // 2) for side in sample.shape[:2])
    sample = sample[top : top + POLARITY_SAMPLE_PX, left : left + POLARITY_SAMPLE_PX]
    totals = []
    for pixels in (sample, sample.max() - sample + sample.min()):
        candidate = PreparedImage.from_image(RasterImage(pixels))
        zoom = min(find_scale(network, candidate).zoom, POLARITY_SAMPLE_PX / 2 / max(sample.shape[:2]))
        source = candidate.create_tile_source(zoom, network.config.input_channels)[0]
        proposals = run_network(network, source, network.config.prob_threshold).proposals
        totals.append((proposals.scores[proposals.is_peak] ** 4).sum())
    return bool(totals[1] > 1.5 * totals[0] + 0.1)
