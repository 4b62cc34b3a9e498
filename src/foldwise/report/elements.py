"""The elements of a report: charts, tables and findings."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.config.settings import Settings, merge_settings

# Adapted from the Okabe-Ito palette, which is distinguishable under color blindness.
COLORS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a5c00", "#555555"]
MAX_SERIES = len(COLORS)

_MAX_LABEL_LENGTH = 26
_REFERENCE_LINE_STYLE = {"color": "#999", "dash": "dot", "width": 1}
_DEFAULT_AXIS = {"automargin": True, "gridcolor": "#eee", "zerolinecolor": "#ccc", "title": {"standoff": 8}}
_DEFAULT_LAYOUT: Settings = {
    "height": 300,
    "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "colorway": COLORS,
    "plot_bgcolor": "white",
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    "xaxis": _DEFAULT_AXIS,
    "yaxis": _DEFAULT_AXIS,
}


class Chart:
    """A Plotly figure held as plain JSON data, which is much faster to build than Plotly's validated objects.

    Args:
        title: The heading, and the chart's key in `Workspace.figures()`.
        x_title: The title of the x-axis.
        y_title: The title of the y-axis.
        caption: A note shown under the heading.
    """

    def __init__(self, title: str, x_title: str = "", y_title: str = "", caption: str = "") -> None:
        self.title = title
        self.caption = caption
        self.is_wide = False
        self._traces: list[Settings] = []
        self._layout = _DEFAULT_LAYOUT
        self.update_layout(xaxis={"title": {"text": format_label(x_title, 50)}})
        self.update_layout(yaxis={"title": {"text": format_label(y_title, 40)}})

    def add_trace(self, trace_type: str, **attributes: Any) -> None:
        """Add a Plotly trace of `trace_type` with the given `attributes`."""
        self._traces.append({"type": trace_type, **attributes})

    def add_scatter(self, name: object, x: Any, y: Any, mode: str = "lines", **attributes: Any) -> None:
        """Add the points `x` and `y` under the legend entry `name`. `mode` and `attributes` are Plotly's."""
        self.add_trace("scatter", name=format_label(name), x=x, y=y, mode=mode, **attributes)

    def add_reference_line(self, x: Any = (0, 1), y: Any = (0, 1)) -> None:
        """Add a dotted line through the points `x` and `y`. The default is the diagonal of the unit square."""
        self.add_scatter("", x, y, line=_REFERENCE_LINE_STYLE, showlegend=False, hoverinfo="skip")

    def update_layout(self, **attributes: Any) -> None:
        """Merge Plotly layout `attributes` into the layout, recursively."""
        self._layout = merge_settings(self._layout, attributes)

    def set_x_categories(self, names: Iterable[object]) -> None:
        """Label the x coordinates 0, 1, 2, ... with `names`."""
        self.update_layout(xaxis=_create_category_axis(names))

    def set_y_categories(self, names: Iterable[object]) -> None:
        """Label the y coordinates 0, 1, 2, ... with `names`, from the top down."""
        self.update_layout(yaxis=_create_category_axis(names) | {"autorange": "reversed"})

    def to_plotly_json(self) -> Settings:
        return _to_json_value({"data": self._traces, "layout": self._layout})


@dataclass(frozen=True)
class Table:
    """A sortable table. Every row maps the same column names to its cells."""

    title: str
    rows: list[Settings]
    caption: str = ""
    is_wide: bool = True


@dataclass(frozen=True)
class Finding:
    """A problem that needs the user's action. The report lists those with the highest `priority` first."""

    priority: int
    message: str


ReportElement = Chart | Table | Finding


def format_label(value: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Shorten `value` to `max_length` characters, and escape the HTML tags and `%{}` that Plotly would interpret."""
    text = " ".join(str(value).split())
    if len(text) > max_length:
        text = f"{text[: max_length * 2 // 3]}…{text[-max_length // 3 + 1 :]}"
    return html.escape(text, quote=False).replace("%{", "&#37;{")


def _create_category_axis(names: Iterable[object]) -> Settings:
    # Plotly's category axis would merge names that shorten to the same label, and parse numeric names.
    labels = [format_label(name) for name in names]
    ticks = {"tickmode": "array", "tickvals": list(range(len(labels))), "ticktext": labels}
    return {**ticks, "showgrid": False, "zeroline": False}


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value
