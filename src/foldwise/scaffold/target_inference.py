"""Inferring the targets, and the query, event or quantiles that make a ranking, survival or quantile problem."""

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.label_meaning import fold_label, split_words
from foldwise.competition.transposition import describe_transposition
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.column_types import tokenize_column_name
from foldwise.scaffold.id_inference import SampleLayout
from foldwise.scaffold.previews import FilePreviews
from foldwise.submissions.quantile_columns import parse_quantile_names

_COMMON_TARGET_NAMES = {"target", "label", "y", "class", "rating"}
_RELEVANCE_NAMES = {"relevance", "rel", "clicked", "click", "selected"}
_DURATION_WORDS = {"time", "duration", "days", "months", "years", "tenure", "futime", "survival"}
_EVENT_WORDS = {"event", "status", "dead", "death", "died", "observed", "failed", "failure"}
_QUERY_WORDS = {"query", "qid", "srch", "search", "session", "ranker", "display", "request", "group"}
_BINARY_METRICS = ("auc", "average_precision", "logloss", "brier")
_CLASS_METRIC_REMEDIES = {
    "mae": "On 0/1 labels it is the error rate, so pass --metric accuracy.",
    "mse": "On probabilities it is the Brier score, so pass --metric brier.",
    "rmse": "On probabilities it is the root of the Brier score, so pass --metric brier.",
    "gini": "For two classes it is 2 * auc - 1, so pass --metric auc.",
}
_MAX_GRADE_COUNT = 6
_MAX_OUTPUT_COUNT = 1_000


def infer_targets(
    previews: FilePreviews, layout: SampleLayout, reserved_names: set[str | None], metric_name: str = ""
) -> list[str]:
    """Return the targets that the files and `metric_name` show, never `reserved_names`. Raise if it is unclear."""
    train_only = [name for name in previews.find_train_only_columns() if name not in reserved_names]
    candidates = train_only if previews.test_file else previews.train_file.column_names
    candidates = [name for name in candidates if name not in reserved_names]
    for outputs in (layout.long_outputs, layout.value_columns):
        if targets := _match_outputs(previews, outputs, candidates, train_only):
            return targets
    non_ids = [name for name in train_only if tokenize_column_name(name)[-1:] != ["id"]]
    commonly_named = [name for name in candidates if name.lower() in _COMMON_TARGET_NAMES]
    relevance_named = [name for name in candidates if name.lower() in _RELEVANCE_NAMES]
    for targets in (commonly_named, non_ids, relevance_named):
        if len(targets) == 1:
            return targets
    if len(layout.value_columns) == 1:
        # One probability for each row describes one binary outcome, and a list of labels describes several.
        binary_names = [name for name in non_ids if len(previews.list_train_values(name)) == 2]
        if len(binary_names) == 1 and metric_name in _BINARY_METRICS:
            return binary_names
        cells = previews.get_head("sample", layout.value_columns[0])
        labels = set(cells.str.split(" ").explode())
        if labels.intersection(binary_names) and labels <= {*non_ids, ""}:
            return [name for name in non_ids if len(previews.list_train_values(name)) <= 2]
    # The test file may have the target too, as a placeholder.
    shared_names = [name for name in previews.train_file.column_names if name not in reserved_names]
    if not train_only and (targets := _match_outputs(previews, layout.value_columns, shared_names, [])):
        return targets
    names = format_names(train_only or previews.train_file.column_names, 12)
    hint = describe_transposition(previews.train_file, _COMMON_TARGET_NAMES)
    raise FoldwiseError(f"Cannot infer the target column. Pass --target with one of {names}.{hint}")


def require_numeric_targets(previews: FilePreviews, targets: list[str], metric_name: str, has_classes: bool) -> None:
    """Raise, naming the equivalent metric of classes, if `metric_name` scores numbers and a target is two words."""
    equivalent = _CLASS_METRIC_REMEDIES.get(metric_name.lower())
    if not equivalent or (has_classes and metric_name.lower() == "gini"):
        return
    for name in targets:
        labels = previews.list_train_values(name)
        if len(labels) == 2 and all(label.isalpha() and label.lower() not in ("true", "false") for label in labels):
            raise FoldwiseError(f"{metric_name} scores numbers, and {name!r} has {format_names(labels)}. {equivalent}")


def infer_survival_columns(
    previews: FilePreviews, targets: list[str], event: str | None, is_known: bool
) -> tuple[list[str], str | None]:
    """Return the time and the event of a survival problem, or `targets` and `event` where the files do not show them.

    Args:
        previews: The files.
        targets: The targets that the user named, if any.
        event: The event that the user named, if any.
        is_known: Whether the settings make this a survival problem. Otherwise the sample must ask for a risk.
    """
    asks_for_risk = "risk" in split_words(" ".join(previews.sample_header[1:]))
    if not is_known and (not asks_for_risk or any(map(previews.train_file.find_column, previews.sample_header[1:]))):
        return targets, event
    names = previews.find_train_only_columns() or previews.list_scalar_columns("train")
    values = {name: set(map(fold_label, previews.list_train_values(name))) for name in names if name not in targets}
    flags = [name for name in values if values[name] in ({0.0, 1.0}, {"no", "yes"})]
    # A column that marks censored rows is the opposite of an event.
    flags = [name for name in flags if "censor" not in name.lower()]
    durations = [name for name in values if len(values[name]) > 2 and _DURATION_WORDS.intersection(split_words(name))]
    if len(flags) > 1 or not previews.test_file:
        flags = [name for name in flags if _EVENT_WORDS.intersection(split_words(name))]
    inferred_event = event or (flags[0] if len(flags) == 1 else None)
    inferred_targets = targets or (durations if len(durations) == 1 else [])
    if is_known and not inferred_event:
        raise FoldwiseError("Cannot infer the column that is 1 where the time was observed. Pass --set event=COLUMN.")
    return (inferred_targets, inferred_event) if is_known or (inferred_targets and inferred_event) else (targets, event)


def infer_query(previews: FilePreviews, layout: SampleLayout, targets: list[str]) -> str | None:
    """Return the column that groups ranked rows, if `targets` are relevance grades. Raise if several could."""
    lists_labels = any(previews.get_head("sample", name).str.contains(" ").any() for name in layout.value_columns)
    if len(targets) > 1 or lists_labels or not previews.has_numbers(targets[0]):
        return None
    role = "test" if previews.test_file else "train"
    names = [name for name in previews.list_scalar_columns(role) if previews.train_file.find_column(name) == name]
    repeating = [name for name in names if 1 < (head := previews.get_head(role, name)).n_unique() <= len(head) / 2]
    named = [name for name in repeating if _QUERY_WORDS.intersection(split_words(name))]
    if len(previews.list_train_values(targets[0])) > _MAX_GRADE_COUNT and not named:
        # Many integers are more likely classes, which are ranked for each row.
        return None
    named_ids = [name for name in named if len(split_words(name)) <= 2 and name.lower().endswith("id")]
    unseen = [
        name
        for name in repeating
        if not previews.get_head(role, name).is_in(previews.get_head("train", name).implode()).any()
    ]
    for candidates in (named_ids, [name for name in named if name in unseen], named, unseen):
        if len(candidates) == 1:
            return candidates[0]
    if named or unseen:
        raise FoldwiseError(f"Cannot infer the query among {format_names(named or unseen)}. Pass --set query=COLUMN.")
    return None


def infer_quantiles(previews: FilePreviews, layout: SampleLayout, targets: list[str]) -> list[float] | None:
    """Return the quantiles that the sample's columns or rows are named after, unless they are classes of `targets`."""
    names = layout.long_outputs or layout.value_columns
    if len(targets) > 1 or not names or any(map(previews.train_file.find_column, names)):
        return None
    quantiles, labels = parse_quantile_names(names), previews.list_train_values(targets[0])
    is_quantity = len(labels) > len(names) and previews.has_numbers(targets[0])
    return sorted(quantiles) if quantiles and is_quantity else None


def _match_outputs(
    previews: FilePreviews, outputs: list[str], candidates: list[str], train_only: list[str]
) -> list[str]:
    """Return the `candidates` that `outputs` are named after, or the one of `train_only` whose classes they are."""
    if targets := [name for name in map(previews.train_file.find_column, outputs) if name and name in candidates]:
        return targets
    if not 1 < len(outputs) <= _MAX_OUTPUT_COUNT:
        return []
    affix_matches = find_class_columns(outputs, "", train_only)
    if len(affix_matches) == len(outputs):
        return [train_only[affix_matches[name]] for name in outputs]
    matches = []
    for name in train_only:
        labels = previews.list_train_values(name)
        if 1 < len(labels) <= len(outputs) and len(labels) == len(find_class_columns(outputs, name, labels)):
            matches.append(name)
    prefixed = [name for name in matches if outputs[0].casefold().startswith(name.casefold())]
    return prefixed[:1] or (matches if len(matches) == 1 else [])
