"""Printing tables and sections to stdout."""

import json
from typing import Any

TableRows = list[dict[str, Any]]

_DECIMAL_PLACES_BY_COLUMN = {"seconds": 1, "MB": 1}


def print_leaderboard(rows: TableRows, is_quick: bool = False) -> None:
    """Print leaderboard `rows` without their uninformative columns. `is_quick` adds the heading for quick screens."""
    if rows and is_quick:
        print("\nQuick screens, on one fold. They are never ranked or blended with full runs.")
    has_ties = sum(row["tied"] for row in rows) > 1
    is_visible = {"key": False, "metric": False, "tried": any(row["tried"] for row in rows), "tied": has_ties}
    has_intervals = any(row.get("test_low") is not None for row in rows)
    is_visible |= {"test_low": has_intervals, "test_high": has_intervals}
    table = []
    for row in rows:
        cells = row | {"tied": "=" if row["tied"] else "", "tried": row["tried"] or None}
        table.append({row["metric"] if key == "score" else key: cells[key] for key in row if is_visible.get(key, True)})
    print_table(table)
    if has_ties:
        print("= marks the best run, and those not significantly different from it.")
    if has_intervals:
        print("test_low to test_high is a 95% interval for the score on the test rows.")


def print_status(rows: TableRows) -> None:
    """Print the status `rows` that need attention, then the counts and the estimated total run time."""
    print_table([row for row in rows if row["state"] != "current" or row["why"]])
    durations = [row["seconds"] for row in rows if row["state"] != "current"]
    unknown = f", and {durations.count(None)} of unknown length" if None in durations else ""
    estimate = f"{len(durations)} to run: about {sum(filter(None, durations)):.0f} s{unknown}."
    print(f"{len(rows) - len(durations)} up to date.", estimate if durations else "Nothing to run.")


def print_json(rows: TableRows) -> None:
    """Print `rows` as a JSON list."""
    print(json.dumps(rows, indent=1))


def print_sections(sections: dict[str, str]) -> None:
    """Print each topic in `sections` with its text indented beside it."""
    for topic, text in sections.items():
        print(f"{topic:<11}", ("\n" + " " * 12).join(line.rstrip() for line in text.split("\n")))


def print_table(rows: TableRows) -> None:
    """Print `rows` under their keys, with text aligned left and numbers aligned right."""
    columns = []
    for heading in rows[0] if rows else ():
        cells = [heading, *(_format_cell(row[heading], _DECIMAL_PLACES_BY_COLUMN.get(heading, 5)) for row in rows)]
        justify = str.ljust if isinstance(rows[0][heading], str) else str.rjust
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _format_cell(value: object, decimal_places: int) -> str:
    if isinstance(value, float):
        return f"{value:.{decimal_places}f}"
    return "" if value is None else str(value).replace("\n", " ")
