"""Splitting structured strings, such as "B/12/P", "Smith, Mrs. Ann" or "3 weeks"."""

from typing import Any

from foldwise.features.step import FittedStep, Outputs
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

DELIMITERS = r",./\\_|:;()@#\-"

_SAMPLE_ROW_COUNT = 100_000
_DELIMITER, _FIELD = f"[{DELIMITERS}]", f"[^{DELIMITERS}]*"
# By part: the regex that extracts it, and a regex that over 10% of the distinct values must contain.
_PART_PATTERNS = {
    **{f"part_{index + 1}": (rf"^(?:{_FIELD}{_DELIMITER}){{{index}}}\s*({_FIELD})", _DELIMITER) for index in range(4)},
    "first_word": (r"^(\S+)", r"\s"),
    "last_word": (r"(\S+)$", r"\s"),
    "letters": (r"^(\p{L}+)", r"^\p{L}+\d"),
    "number": (r"(\d+(?:\.\d+)?)\D*$", r"\d"),
}


class StringParts(FittedStep):
    """Add parts of structured strings, as `COLUMN_PART`: the punctuation-delimited fields `part_1` to `part_4`,
    `first_word`, `last_word`, the leading `letters`, the last `number`, and `length`.

    A part is added only if it is not constant, and is either numeric or shared by several distinct strings.
    """

    default_columns = ["category"]
    roles = ("category", "text")

    def fit(self, frame: Frame) -> dict[str, dict[str, bool]]:
        return {name: _select_parts(frame.spread(_SAMPLE_ROW_COUNT).series(name)) for name in self.columns}

    def transform(self, frame: Frame, state: Any) -> Outputs:
        outputs = {}
        for name, parts in state.items():
            strings = frame.series(name)
            for part, is_numeric in parts.items():
                values = strings.str.len_chars() if part == "length" else _extract_part(strings, part)
                outputs[f"{name}_{part}"] = values.cast(pl.Float64, strict=False) if is_numeric else values
        return outputs


def _select_parts(strings: "pl.Series") -> dict[str, bool]:
    """Return the informative parts of `strings`, each with whether it is numeric."""
    strings = strings.drop_nulls().unique(maintain_order=True)
    parts: dict[str, bool] = {}
    selected_values: list[pl.Series] = []
    for part, (_, required_pattern) in _PART_PATTERNS.items():
        values = _extract_part(strings, part)
        matches = values.drop_nulls()
        if min(strings.str.contains(required_pattern).sum(), len(matches)) <= 0.1 * len(strings):
            continue
        is_numeric = matches.cast(pl.Float64, strict=False).null_count() == 0
        is_informative = is_numeric or matches.n_unique() < 0.85 * len(matches)
        if is_informative and values.n_unique() > 1 and not any(map(values.equals, selected_values)):
            parts[part] = is_numeric
            selected_values.append(values)
    if parts and strings.str.len_chars().n_unique() > 3:
        parts["length"] = True
    return parts


def _extract_part(strings: "pl.Series", part: str) -> "pl.Series":
    return strings.str.extract(_PART_PATTERNS[part][0]).str.strip_chars().replace("", None)
