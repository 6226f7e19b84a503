"""The contract that every preset's network meets, checked with seeded random weights."""

import numpy as np
import pytest
import torch

from spcnet import SPCNet
from training.presets import PRESETS


@pytest.fixture(scope="module", params=PRESETS)
def preset_model(request):
    """Proposes cells on any image. Its weights are exact in half precision, in which they are saved."""
    torch.manual_seed(0)
    model = SPCNet(PRESETS[request.param]).eval()
    torch.nn.init.constant_(model.map_head.bias, 1)
    return model.half().float()


def generate_noise_image(*shape):
    return np.random.default_rng(0).integers(40, 256, shape, np.uint8)


def predict_at_working_scale(model, image):
    return model.predict(image, pixel_size=model.config.pixel_size_um)


def assert_equal_predictions(actual, expected):
    assert np.ptp(expected.probability) > 0
    expected_cells = expected.decode()
    assert len(expected_cells) > 0
    np.testing.assert_allclose(actual.probability, expected.probability, atol=1e-6)
    np.testing.assert_allclose(actual.decode().polygons, expected_cells.polygons, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (17, 31), (32, 32), (45, 18)], ids=str)
@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "rgb"])
def test_any_image_size_gives_maps_that_span_it_and_cells_inside_it(preset_model, shape, channels):
    config = preset_model.config
    prediction = predict_at_working_scale(preset_model, generate_noise_image(*shape, *channels))
    map_shape = tuple(-(-side // config.stride) for side in shape)
    assert prediction.probability.shape == map_shape
    assert prediction.distances_px.shape == (config.rays, *map_shape)
    assert ((prediction.probability >= 0) & (prediction.probability <= 1)).all()

    cells = prediction.decode()
    assert len(cells) > 0 or min(shape) < 16
    assert cells.polygons.shape == (len(cells), config.rays, 2)
    assert ((cells.polygons > -0.01) & (cells.polygons < np.array(shape[::-1]) + 0.01)).all()
    assert set(cells.nucleus_cells) == set(range(len(cells)) if config.nuclei else [])
    assert cells.labels().shape == shape


def test_a_grey_image_equals_its_three_channel_copy(preset_model):
    grey = generate_noise_image(24, 30)
    assert_equal_predictions(
        predict_at_working_scale(preset_model, np.dstack([grey] * 3)),
        predict_at_working_scale(preset_model, grey),
    )


def test_a_saved_model_loads_with_the_same_config_weights_and_predictions(preset_model, tmp_path):
    preset_model.save_pretrained(tmp_path)
    loaded = SPCNet.from_pretrained(tmp_path, device="cpu")
    assert (loaded.config, loaded.digest) == (preset_model.config, preset_model.digest)
    image = generate_noise_image(24, 30, 3)
    assert_equal_predictions(
        predict_at_working_scale(loaded, image), predict_at_working_scale(preset_model, image)
    )
