"""The code of docs/tutorial.md and docs/python.md runs as written."""

import re
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot
from PIL import Image

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run_document(smear, tmp_path, monkeypatch):
    """Runs a document's Python blocks in order, beside two smears, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    Path("smears").mkdir()
    for path in ("smear.jpg", "smears/first.jpg"):
        Image.fromarray(smear.pixels).save(path, quality=95)
    Image.fromarray(smear.pixels[::-1]).save("smears/second.jpg", quality=95)
    Image.fromarray(smear.pixels).save("smears/first_masks.png")

    def run_blocks(name):
        variables = {}
        for block in re.findall(
            r"```python\n(.*?)```", (DOCS_DIRECTORY / name).read_text("utf-8"), re.DOTALL
        ):
            exec(block, variables)
        return variables

    yield run_blocks
    pyplot.close("all")


def test_the_tutorial_ends_with_a_histogram_and_a_sheet_of_the_highest_ratios(run_document):
    variables = run_document("tutorial.md")
    table = pd.read_csv("study/cells.csv")
    assert set(table["image"]) == {"first.jpg", "second.jpg"}
    plotted_ratios = [cell.nc_ratios[0] for cell in variables["atypical_cells"]]
    assert len(plotted_ratios) > 3
    assert plotted_ratios == pytest.approx(variables["usable"]["nc_ratio"].nlargest(12).tolist())
    for name in ("nc_ratios.png", "atypical_cells.png"):
        assert len(Image.open(f"study/{name}").getcolors(2**24)) > 2


def test_the_examples_of_the_python_manual_run(run_document):
    variables = run_document("python.md")
    assert sorted(variables["whole_areas"]) == variables["cells"].numbers.tolist()
    assert set(pd.read_csv("results/cells.csv")["image"]) == {"smear.jpg", "first.jpg", "second.jpg"}
