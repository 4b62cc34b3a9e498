"""The summary that `init` prints."""

from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.competition.target import Target
from foldwise.errors import format_names
from foldwise.scaffold.leak_detection import DRIFT_AUC_THRESHOLD, describe_target_leaks, detect_drift
from foldwise.submissions.formats import SubmissionFormat


def build_summary(
    competition: Competition,
    files: dict[str, Path],
    validation_reason: str,
    has_explicit_metric: bool,
    submission_format: SubmissionFormat | None,
) -> dict[str, str]:
    """Return a line of text for each inferred setting and each warning, by topic.

    Args:
        competition: The competition with the inferred settings.
        files: The path of each of "train", "labels", "test" and "sample" that exists.
        validation_reason: Why the validation scheme was chosen.
        has_explicit_metric: Whether the user named the metric.
        submission_format: The layout of the submissions, if there are test rows.
    """
    spec, table, folds = competition.spec, competition.table, competition.folds
    sizes = {"train": f" ({table.train_row_count:,} rows)", "test": f" ({len(table.test_frame):,} rows)", "sample": ""}
    summary = {role: files[role].name + size if role in files else "none found" for role, size in sizes.items()}
    if "sample" in files and files["sample"] == files.get("test"):
        summary["test"] = f"the ids of {summary['test']}"
    if "labels" in files:
        summary["labels"] = files["labels"].name
    summary["id"] = format_names(spec.id_columns) or "none, so rows are numbered"
    if spec.submission.id_format:
        summary["id"] += f", joined as {spec.submission.id_format!r}"
    summary["target"] = _describe_target(competition.target)
    problem_settings = {"query": spec.query, "event": spec.event, "quantiles": spec.quantiles}
    summary |= {name: repr(value) for name, value in problem_settings.items() if value}
    if submission_format:
        summary["submission"] = submission_format.description
    summary["metric"] = competition.metric.name
    if not has_explicit_metric:
        summary["metric"] += " (inferred: check it against the competition's rules)"
    features = table.labeled_frame.select(table.features)
    for role in ("number", "category", "time", "text"):
        if names := features.names(role):
            summary[role] = format_names(names, 8)
    summary |= {column.side: repr(name) for name, column in table.features.items() if column.side}
    if spec.exclude:
        summary["set aside"] = format_names(spec.exclude, 8)
    repeats = f", {folds.repeat_count} repeats" if folds.repeat_count > 1 else ""
    fold_count = f"{folds.fold_count} fold{'s' if folds.fold_count > 1 else ''}"
    summary["validation"] = f"{folds.splitter.name}, {fold_count}{repeats}: {validation_reason}"
    if leak_warning := describe_target_leaks(competition):
        summary["leak?"] = leak_warning
    if aucs := detect_drift(competition, DRIFT_AUC_THRESHOLD):
        evidence = f"one column alone separates test from train, with an AUC of {min(aucs.values()):.2f}"
        summary["drift"] = f"{format_names(aucs)}: {evidence}."
    return summary


def _describe_target(target: Target) -> str:
    problem_type = target.problem_type
    description = f"{format_names(target.names)}: {problem_type.name}"
    if problem_type.predicts_probabilities and not problem_type.has_class_outputs:
        return f"{description}, positive class {target.classes[1]!r}"
    return f"{description}, classes {format_names(target.classes)}" if target.classes else description
