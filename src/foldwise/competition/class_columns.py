"""Finding the columns of a file that are named after classes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from foldwise.competition.label_meaning import split_words
from foldwise.competition.target import normalize_label

_PROBABILITY_WORDS = {"p", "prob", "proba", "probability", "pred", "predict", "predicted", "prediction", "class", "is"}
_MAX_AFFIX_LENGTH = 40


def find_class_columns(header: list[str], target_name: str, classes: list[str]) -> dict[str, int]:
    """Map each name in `header` that stands for one of `classes` to its index.

    A name is CLASS or `target_name`_CLASS. Any other prefix or suffix needs a column for every class, unless it says
    that the column is a probability.
    """
    matches = _match_plain_names(header, target_name, classes)
    if len(set(matches.values())) == len(classes):
        return matches
    class_indices = {_simplify_label(label): index for index, label in enumerate(classes)}
    if len(class_indices) < len(classes):
        return matches
    matches_by_affixes: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for name in header:
        for prefix, label, suffix in _iter_affix_splits(name):
            if (index := class_indices.get(_simplify_label(label))) is not None:
                matches_by_affixes[prefix, suffix][name] = index
    for (prefix, suffix), affix_matches in matches_by_affixes.items():
        is_complete = len(set(affix_matches.values())) == len(classes)
        is_named = _PROBABILITY_WORDS.issuperset(split_words(prefix + suffix)) and not prefix[-1:].isalnum()
        if (is_complete or is_named) and len(affix_matches) > len(matches):
            matches = affix_matches
    return matches


def _match_plain_names(header: list[str], target_name: str, classes: list[str]) -> dict[str, int]:
    prefix = f"{target_name}_"
    matches = {}
    # Case-sensitive matches come last, so that they override case-insensitive ones.
    for convert_case in (str.casefold, str):
        class_indices = {normalize_label(convert_case(label)): index for index, label in enumerate(classes)}
        for name in header:
            suffix = name[len(prefix) :] if name.casefold().startswith(prefix.casefold()) else name
            for label in (normalize_label(convert_case(suffix)), normalize_label(convert_case(name))):
                if label in class_indices:
                    matches[name] = class_indices[label]
    return matches


def _iter_affix_splits(name: str) -> Iterator[tuple[str, str, str]]:
    """Yield each way to read `name` as a prefix, a label and a suffix, never splitting a number."""
    cuts = [index for index in range(len(name)) if not (index and name[index - 1 : index + 1].isdigit())]
    for cut in cuts:
        if cut <= _MAX_AFFIX_LENGTH:
            yield name[:cut], name[cut:], ""
            if name[-1] in ")]":
                yield name[:cut], name[cut:-1], name[-1]
        if cut and len(name) - cut <= _MAX_AFFIX_LENGTH:
            yield "", name[:cut], name[cut:]


def _simplify_label(label: str) -> float | str:
    """Return a value that is equal for `high risk` and `High_Risk`."""
    return normalize_label(re.sub(r"(?<=[^\W_])[\s_.-]+(?=[^\W\d_])", "_", label).casefold())
