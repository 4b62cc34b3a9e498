"""Rendering the report as HTML."""

import json
import math
import re
from html import escape
from importlib import resources
from string import Template
from typing import Any

from foldwise.report.elements import Chart, Table

_MAX_DECIMALS = 5
_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def render_page(title: str, summary: str, findings: list[str], sections: dict[str, list[Chart | Table]]) -> str:
    """Return an HTML page with its styles, scripts and Plotly inlined. All arguments are escaped.

    Args:
        title: The page's title.
        summary: The paragraph under the title.
        findings: The messages listed first.
        sections: The elements of each section, by heading.
    """
    from plotly.offline import get_plotlyjs

    links, section_markup = [], []
    for index, (heading, elements) in enumerate(sections.items()):
        # Narrow cards are grouped, so that they fill the rows of the grid.
        cards = "".join(map(_render_card, sorted(elements, key=lambda card: card.is_wide != elements[0].is_wide)))
        section_markup.append(f'<h2 id="s{index}">{escape(heading)}</h2><div class="cards">{cards}</div>')
        links.append(f'<a href="#s{index}">{escape(heading.partition(":")[0])}</a>')
    list_items = "".join(f"<li>{escape(message)}</li>" for message in findings)
    page_directory = resources.files(__package__) / "page"
    return Template((page_directory / "index.html").read_text("utf-8")).substitute(
        title=escape(title),
        summary=escape(summary),
        findings=f"<ol>{list_items}</ol>" if findings else "<p>No problems were found.</p>",
        links="".join(links),
        sections="\n".join(section_markup),
        style=(page_directory / "page.css").read_text("utf-8"),
        plotly=get_plotlyjs(),
        script=(page_directory / "page.js").read_text("utf-8"),
    )


def _render_card(element: Chart | Table) -> str:
    if isinstance(element, Chart):
        figure = element.to_plotly_json()
        figure_json = escape(json.dumps(figure, separators=(",", ":")))
        body = f'<div class="chart" style="height:{figure["layout"]["height"]}px" data-figure="{figure_json}"></div>'
    else:
        body = _render_table(element.rows) if element.rows else ""
    caption = f"<p>{escape(element.caption)}</p>" if element.caption else ""
    css_class = "wide" if element.is_wide else ""
    return f'<section class="{css_class}"><h3>{escape(element.title)}</h3>{caption}{body}</section>'


def _render_table(rows: list[dict[str, Any]]) -> str:
    header, columns = "", []
    for heading in rows[0]:
        values = [row[heading] for row in rows]
        attributes = ' class="number"' if _is_numeric_column(values) else ""
        decimals = _count_decimals(values)
        header += f"<th{attributes}><button>{escape(heading)}</button></th>"
        columns.append([f"<td{attributes}>{_render_cell(value, decimals)}</td>" for value in values])
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))
    return f'<div class="table"><table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>'


def _is_numeric_column(values: list[Any]) -> bool:
    """Return whether `values` sort as numbers. Values from the user's data arrive already formatted as text."""
    if any(isinstance(value, int | float) for value in values):
        return True
    return any(values) and all(_NUMBER_PATTERN.fullmatch(str(value)) for value in values if value)


def _count_decimals(values: list[Any]) -> int:
    """Return the fewest decimals that show every float exactly. A common count aligns the decimal points."""
    floats = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    exact_counts = (count for count in range(1, _MAX_DECIMALS) if all(round(x, count) == x for x in floats))
    return next(exact_counts, _MAX_DECIMALS)


def _render_cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:,.{decimals}f}" if math.isfinite(value) else ""
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else escape(str(value))
