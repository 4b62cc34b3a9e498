import math
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from foldwise import FoldwiseError
from foldwise.utils.error_bar_plot import ErrorBarPlot


def save_plot(path, values, means):
    ErrorBarPlot("a < b", "k", "rmse", values, means, [0.1] * len(means)).save(path, path.suffix)
    return path


def read_svg(path):
    """Return the centers of the markers, and the y coordinate of each text."""
    root = ElementTree.parse(path).getroot()
    markers = np.array([[float(circle.get(name)) for name in ("cx", "cy")] for circle in root.findall("{*}circle")])
    return markers, {text.text: float(text.get("y")) for text in root.findall("{*}text")}


@pytest.mark.parametrize(
    ("values", "expected_fraction"), [([1, 2, 5], 0.25), ([1, 10, 100], 0.5), (["z", "a", 50], 0.5), ([5, 2, 1], 0.75)]
)
def test_markers_follow_linear_logarithmic_or_category_axis_and_match_ticks(tmp_path, values, expected_fraction):
    markers, texts = read_svg(save_plot(tmp_path / "plot.svg", values, [0.6, 1.2, 0.8]))
    first, middle, last = markers[:, 0]
    assert (middle - first) / (last - first) == pytest.approx(expected_fraction, abs=1e-3)
    assert markers[:, 1].tolist() == [texts["0.6"], texts["1.2"], texts["0.8"]]
    assert texts["1.2"] < texts["0.6"]
    assert {"a < b", "k", "rmse", *map(str, values)} <= set(texts)


def test_png_has_markers_where_svg_has_them(tmp_path):
    markers, _ = read_svg(save_plot(tmp_path / "plot.svg", [1, 2, 5], [0.6, 1.2, 0.8]))
    with Image.open(save_plot(tmp_path / "plot.png", [1, 2, 5], [0.6, 1.2, 0.8])) as image:
        assert {image.getpixel((round(x) + 2, round(y) + 2)) for x, y in markers} == {(0x00, 0x72, 0xB2)}


@pytest.mark.parametrize(("means", "marker_count"), [([1.0], 1), ([math.nan, 0.0], 1), ([math.nan], 0)])
def test_single_or_missing_scores_are_drawn(tmp_path, means, marker_count):
    values = list(range(len(means)))
    assert len(read_svg(save_plot(tmp_path / "plot.svg", values, means))[0]) == marker_count
    assert save_plot(tmp_path / "plot.pdf", values, means).read_bytes().startswith(b"%PDF")


def test_unknown_suffix_raises(tmp_path):
    with pytest.raises(FoldwiseError, match=r"suffix='\.txt'"):
        save_plot(tmp_path / "plot.txt", [1], [1.0])
