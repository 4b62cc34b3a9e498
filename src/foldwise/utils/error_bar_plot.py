"""A static image of points with error bars. Plotly, which draws the report, needs a browser to write images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foldwise.errors import FoldwiseError

Point = tuple[float, float]
Alignment = Literal["start", "middle", "end"]

_WIDTH, _HEIGHT = 832, 520
_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 807, 72, 450
_FONT_SIZE = 16
_MARKER_RADIUS = 5
_SERIES_COLOR, _GRID_COLOR, _TEXT_COLOR = "#0072b2", "#e3e3e3", "#222222"
_MIN_LOG_AXIS_RATIO = 30


@dataclass(frozen=True)
class ErrorBarPlot:
    """The `means` and `deviations` at each of `values`. Numbers are joined by a line, and other values are labels."""

    title: str
    x_title: str
    y_title: str
    values: Sequence[Any]
    means: Sequence[float]
    deviations: Sequence[float]

    def save(self, path: Path, suffix: str) -> None:
        """Write the plot to `path`, in the format that the file name `suffix` stands for."""
        canvas = _SvgCanvas() if suffix.lower() == ".svg" else _RasterCanvas(suffix)
        canvas.draw_text((_WIDTH / 2, 22), self.title, "middle")
        canvas.draw_text((12, 52), self.y_title, "start")
        canvas.draw_text(((_LEFT + _RIGHT) / 2, _HEIGHT - 22), self.x_title, "middle")
        is_numeric = all(type(value) in (int, float) for value in self.values)
        x_pixels = _scale_to_pixels(self._compute_x_coordinates(is_numeric), _LEFT + 40, _RIGHT - 40)
        self._draw_x_axis(canvas, x_pixels)
        means, deviations = np.array(self.means, float), np.array(self.deviations, float)
        bounds = np.column_stack([means - deviations, means, means + deviations])
        is_finite = np.isfinite(bounds).all(axis=1)
        if is_finite.any():
            y_pixels = self._draw_y_axis(canvas, bounds[is_finite])
            self._draw_series(canvas, np.column_stack([x_pixels[is_finite], y_pixels]).tolist(), is_numeric)
        canvas.save(path)

    def _compute_x_coordinates(self, is_numeric: bool) -> np.ndarray:
        if not is_numeric or not np.isfinite(self.values).all():
            return np.arange(len(self.values))
        values = np.array(self.values, float)
        return np.log(values) if 0 < _MIN_LOG_AXIS_RATIO * values.min() <= values.max() else values

    def _draw_x_axis(self, canvas: "_Canvas", x_pixels: np.ndarray) -> None:
        previous_label_end = -math.inf
        for x, label in sorted(zip(x_pixels.tolist(), map(str, self.values), strict=True)):
            canvas.draw_line([(x, _TOP), (x, _BOTTOM)], _GRID_COLOR, 1)
            half_width = 0.32 * _FONT_SIZE * len(label)
            if x - half_width > previous_label_end:
                canvas.draw_text((x, _BOTTOM + 18), label, "middle")
                previous_label_end = x + half_width

    def _draw_y_axis(self, canvas: "_Canvas", bounds: np.ndarray) -> np.ndarray:
        """Draw ticks at round values that span `bounds`, and return the pixel coordinates of `bounds`."""
        span = np.ptp(bounds) or abs(bounds.max()) or 1.0
        exponent = math.floor(math.log10(span / 6))
        step = next(factor * 10.0**exponent for factor in (1, 2, 5, 10, 20) if factor * 10.0**exponent >= span / 6)
        ticks = step * np.arange(math.floor(bounds.min() / step), math.floor(bounds.max() / step) + 2)
        pixels = _scale_to_pixels(np.concatenate([ticks, bounds.ravel()]), _BOTTOM, _TOP)
        for tick, y in zip(ticks, pixels.tolist(), strict=False):
            canvas.draw_line([(_LEFT, y), (_RIGHT, y)], _GRID_COLOR, 1)
            canvas.draw_text((_LEFT - 8, y), f"{tick:.8g}", "end")
        return pixels[len(ticks) :].reshape(bounds.shape)

    def _draw_series(self, canvas: "_Canvas", bars: list[list[float]], is_joined: bool) -> None:
        if is_joined:
            canvas.draw_line([(x, y) for x, _, y, _ in sorted(bars)], _SERIES_COLOR, 2)
        for x, low, y, high in bars:
            canvas.draw_line([(x, low), (x, high)], _SERIES_COLOR, 2)
            for end in (low, high):
                canvas.draw_line([(x - _MARKER_RADIUS, end), (x + _MARKER_RADIUS, end)], _SERIES_COLOR, 2)
            canvas.draw_marker((x, y))


def _scale_to_pixels(values: np.ndarray, first_pixel: float, last_pixel: float) -> np.ndarray:
    fractions = (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)
    return first_pixel + fractions * (last_pixel - first_pixel)


class _SvgCanvas:
    def __init__(self) -> None:
        self._elements = ['<rect width="100%" height="100%" fill="white"/>']

    def draw_line(self, points: list[Point], color: str, width: int) -> None:
        coordinates = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._elements.append(f'<polyline points="{coordinates}" fill="none" stroke="{color}" stroke-width="{width}"/>')

    def draw_marker(self, point: Point) -> None:
        x, y = point
        self._elements.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{_MARKER_RADIUS}" fill="{_SERIES_COLOR}"/>')

    def draw_text(self, point: Point, text: str, alignment: Alignment) -> None:
        position = f'x="{point[0]:.1f}" y="{point[1]:.1f}" text-anchor="{alignment}" dominant-baseline="central"'
        self._elements.append(f'<text {position} fill="{_TEXT_COLOR}">{escape(text)}</text>')

    def save(self, path: Path) -> None:
        attributes = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="{_FONT_SIZE}"'
        lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>', *self._elements, "</svg>\n"]
        path.write_text("\n".join(lines), "utf-8")


class _RasterCanvas:
    # Pillow does not antialias lines, so the image is drawn larger and then reduced.
    _SCALE = 3

    def __init__(self, suffix: str) -> None:
        self._format = Image.registered_extensions().get(suffix.lower())
        if self._format not in Image.SAVE:
            raise FoldwiseError(f"A plot cannot be written with suffix={suffix!r}. Use .png, .svg or .pdf.")
        self._image = Image.new("RGB", (self._SCALE * _WIDTH, self._SCALE * _HEIGHT), "white")
        self._drawing = ImageDraw.Draw(self._image)
        self._font = ImageFont.load_default(self._SCALE * _FONT_SIZE)

    def draw_line(self, points: list[Point], color: str, width: int) -> None:
        self._drawing.line([(self._SCALE * x, self._SCALE * y) for x, y in points], color, self._SCALE * width)

    def draw_marker(self, point: Point) -> None:
        corners = [self._SCALE * (value + offset) for offset in (-_MARKER_RADIUS, _MARKER_RADIUS) for value in point]
        self._drawing.ellipse(corners, _SERIES_COLOR)

    def draw_text(self, point: Point, text: str, alignment: Alignment) -> None:
        anchor = {"start": "lm", "middle": "mm", "end": "rm"}[alignment]
        self._drawing.text((self._SCALE * point[0], self._SCALE * point[1]), text, _TEXT_COLOR, self._font, anchor)

    def save(self, path: Path) -> None:
        self._image.reduce(self._SCALE).save(path, self._format)


_Canvas = _SvgCanvas | _RasterCanvas
