"""Inferring how a sample submission's ids are joined from the test file's columns."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import polars as pl

from foldwise.competition.id_alignment import align_ids, find_id_indices
from foldwise.competition.id_format import DATE_FORMATS, split_ids
from foldwise.competition.label_meaning import fold_label, split_words
from foldwise.competition.submission_spec import OUTPUT_FIELD, SubmissionSpec
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import sample_evenly, to_index_array
from foldwise.submissions.sample_excerpt import is_excerpt

_PROBE_COUNT = 50
_MAX_TEMPLATE_COUNT = 100
_TOKEN_PATTERN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)
_FRACTION_PATTERN = re.compile(r"0?\.\d")
SEPARATORS = "_-|:/# "


def infer_id_format(ids: pl.Series, test_columns: pl.DataFrame) -> str | None:
    """Return the template that gives the sample's `ids` from the strings `test_columns`, or None if there is none.

    Raise if two templates fit and assign the ids to different rows, unless the ids' name or order decides.
    """
    output_count, remainder = divmod(len(ids), max(len(test_columns), 1))
    has_examples_only = is_excerpt(len(ids), len(test_columns))
    if (remainder or not output_count) and not has_examples_only:
        return None
    match_ids = find_id_indices if has_examples_only else align_ids
    values_by_name = {column.name: _collect_spellings(column) for column in test_columns}
    probes = ids.gather(to_index_array(sample_evenly(len(ids), _PROBE_COUNT))).to_list()
    rows_by_template = {}
    for template in islice(_iter_templates(probes, values_by_name, output_count > 1), _MAX_TEMPLATE_COUNT):
        with suppress(FoldwiseError):
            if (fields := _list_fields(template)) and template != f"{{{fields[0]}}}":
                parts = split_ids(template, ids, test_columns, "").select(fields).unique(maintain_order=True)
                rows_by_template[template] = match_ids(parts, test_columns.select(fields), "", "")
    return _select_template(rows_by_template, ids.name) if rows_by_template else None


def _list_fields(template: str) -> list[str]:
    return SubmissionSpec.model_construct(id_format=template).id_format_columns


def _collect_spellings(column: pl.Series) -> set[float | str]:
    values = column.unique()
    dates = values.str.extract(r"^(\d{4}-\d\d-\d\d)").drop_nulls()
    days = dates.str.to_date(strict=False).drop_nulls()
    return set(map(fold_label, pl.concat([values, *(days.dt.strftime(text) for text in DATE_FORMATS)])))


def _iter_templates(rests: list[str], values_by_name: dict[str, set[float | str]], needs_output: bool) -> Iterator[str]:
    """Yield each template that could give all of `rests`, which are the ends of some ids.

    Args:
        rests: The text of each id that is still to be explained.
        values_by_name: The folded values of each column that the template does not have yet.
        needs_output: Whether the template must still have the field of the output.
    """
    if not all(rests):
        if not any(rests) and not needs_output:
            yield ""
        return
    for name, values in values_by_name.items():
        if remainders := _remove_values(rests, values):
            other_values = {other: values_by_name[other] for other in values_by_name if other != name}
            yield from (f"{{{name}}}{tail}" for tail in _iter_templates(remainders, other_values, needs_output))
    tokens = {_TOKEN_PATTERN.findall(rest)[0] for rest in rests}
    # The "0." that the names of quantiles share is part of each name.
    if len(tokens) == 1 and not (needs_output and any(_FRACTION_PATTERN.match(rest) for rest in rests)):
        token = tokens.pop()
        tails = _iter_templates([rest.removeprefix(token) for rest in rests], values_by_name, needs_output)
        yield from (token.replace("{", "{{").replace("}", "}}") + tail for tail in tails)
        if token in SEPARATORS:
            return
    if needs_output:
        yield f"{{{OUTPUT_FIELD}}}"
        for separator in SEPARATORS:
            if all(separator in rest[1:] for rest in rests):
                remainders = [rest[rest.index(separator, 1) :] for rest in rests]
                yield from (f"{{{OUTPUT_FIELD}}}{tail}" for tail in _iter_templates(remainders, values_by_name, False))


def _remove_values(texts: list[str], values: set[float | str]) -> list[str]:
    """Return `texts` without their longest prefixes in `values`, or [] if one of them has none."""
    remainders = []
    for text in texts:
        ends = [
            match.end() for match in _TOKEN_PATTERN.finditer(text) if match[0].isalnum() or match.end() == len(text)
        ]
        # Python would read 1_1 as the number 11.
        prefixes = [(end, fold_label(text[:end])) for end in ends]
        ends = [end for end, key in prefixes if key in values and (isinstance(key, str) or "_" not in text[:end])]
        # Folding ignores padding, but a space belongs to the template.
        if not ends or text[0].isspace():
            return []
        remainders.append(text[ends[-1] :])
    return remainders


def _select_template(rows_by_template: dict[str, np.ndarray], id_name: str) -> str:
    templates = list(rows_by_template)
    name_words = split_words(id_name)
    named = [text for text in templates if _follows_name(_list_fields(text), name_words)]
    ordered = [text for text in templates if (np.diff(rows_by_template[text]) == 1).all()]
    for candidates in (templates, named, ordered):
        rows = [rows_by_template[text] for text in candidates]
        if candidates and all(np.array_equal(other_rows, rows[0]) for other_rows in rows):
            return candidates[0]
    raise FoldwiseError(
        f"The sample's ids fit {format_names(templates)} alike. "
        f"Pass the right one, such as --set 'submission.id_format={templates[0]}'."
    )


def _follows_name(fields: list[str], name_words: list[str]) -> bool:
    """Return whether `name_words` mention each of `fields`, in the same order."""
    first_words = [word for field in fields for word in split_words(field)[:1]]
    return [word for word in name_words if word in first_words] == first_words
