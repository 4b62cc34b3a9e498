"""Chart types that several sections of the report use."""

import numpy as np

from foldwise.report.elements import COLORS, Chart, format_label

SEQUENTIAL_COLOR_SCALE = [[0, "white"], [1, COLORS[0]]]

_MAX_BARS = 15
_HISTOGRAM_BIN_COUNT = 40


def plot_ranked_bars(title: str, values: dict[str, float], x_title: str, caption: str = "") -> Chart:
    """Plot the `values` of largest magnitude as horizontal bars. `title`, `x_title` and `caption` are as in `Chart`."""
    names = sorted(values, key=lambda name: -abs(values[name]))[:_MAX_BARS]
    if len(values) > _MAX_BARS:
        caption = f"{caption} Showing the largest {_MAX_BARS} of {len(values):,}.".strip()
    chart = Chart(title, x_title, caption=caption)
    hover = {"hovertext": [format_label(name, 80) for name in names], "hoverinfo": "x+text"}
    chart.add_trace("bar", orientation="h", x=[values[name] for name in names], y=range(len(names)), **hover)
    chart.set_y_categories(names)
    chart.update_layout(height=max(180, 70 + 20 * len(names)))
    return chart


def add_histogram(chart: Chart, values: np.ndarray, normalize: bool = False) -> None:
    """Add a histogram of `values`, clipped at the outer 0.1%, to `chart`. With `normalize`, the bars sum to 1."""
    counts, edges = np.histogram(values.clip(*np.quantile(values, [0.001, 0.999])), _HISTOGRAM_BIN_COUNT)
    chart.add_trace("bar", x=(edges[1:] + edges[:-1]) / 2, y=counts / len(values) if normalize else counts)
    chart.update_layout(bargap=0.05)


def add_heatmap(chart: Chart, matrix: np.ndarray, names: list[str], **attributes: object) -> None:
    """Add a square `matrix` to `chart`, with `names` on both axes. `attributes` are those of Plotly's heatmap."""
    attributes["hovertext"] = [[f"{format_label(row)}, {format_label(column)}" for column in names] for row in names]
    if len(names) <= 9:
        attributes["texttemplate"] = "%{z:.2f}"
    chart.add_trace("heatmap", z=matrix, colorbar={"thickness": 10}, hoverinfo="z+text", **attributes)
    chart.set_x_categories(names)
    chart.set_y_categories(names)
    chart.update_layout(height=max(320, 170 + 15 * len(names)))
    chart.is_wide = len(names) > 12


def compute_correlations(columns: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation matrix of `columns`. A constant column gives NaN, without a warning."""
    with np.errstate(all="ignore"):
        return np.corrcoef(columns, rowvar=False)
