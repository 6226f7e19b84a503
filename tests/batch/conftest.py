import pytest

from spcnet import SPCNet


@pytest.fixture
def predict_calls(monkeypatch):
    """Gets one item for each call of `SPCNet.predict`."""
    calls, predict = [], SPCNet.predict
    monkeypatch.setattr(
        SPCNet, "predict", lambda *args, **options: calls.append(1) or predict(*args, **options)
    )
    return calls
