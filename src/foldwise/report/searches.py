"""The last section of the report: tuning studies, validation curves and the submission history."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from foldwise.engine.builder import Builder
from foldwise.experiments.submission_history import SubmissionHistory
from foldwise.report.elements import Chart, Finding, ReportElement, Table, format_label
from foldwise.report.plots import plot_ranked_bars
from foldwise.storage.store import read_record
from foldwise.submissions.log import LogEntry, format_reference

_MAX_RECENT_FILES = 4
_LEADERBOARDS = ("public", "private")


def build_searches_section(builder: Builder) -> Iterator[ReportElement]:
    """Yield the latest studies and validation curves, and the submissions, of the workspace of `builder`."""
    root = builder.competition.store.root
    for path in _find_recent_files(root, "runs/studies/*.log"):
        yield from _plot_study(path)
    for path in _find_recent_files(root, "runs/curves/*/curve.json"):
        yield _plot_validation_curve(path)
    history = SubmissionHistory(builder)
    if rows := history.build_table_rows():
        summary = history.build_summary()
        yield from _plot_leaderboard_scores(history.comparable_entries, summary)
        picks = [f"{topic.capitalize()}: {text}" for topic, text in summary.items() if topic not in _LEADERBOARDS]
        yield Table("Submissions", rows[::-1][:100], " ".join(picks))


def _find_recent_files(root: Path, pattern: str) -> list[Path]:
    return sorted(root.glob(pattern), key=lambda path: -path.stat().st_mtime)[:_MAX_RECENT_FILES]


def _plot_study(path: Path) -> Iterator[Chart]:
    import optuna

    from foldwise.search.study import create_study, open_optuna_storage

    storage = open_optuna_storage(path)
    # Without a name, Optuna logs which study it chose.
    study = optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)
    trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    if not trials:
        return
    name = study.user_attrs.get("model", "")
    trial_numbers, scores = [trial.number for trial in trials], [trial.values[0] for trial in trials]
    best_scores = (np.maximum if study.direction.name == "MAXIMIZE" else np.minimum).accumulate(scores)
    chart = Chart(f"Tuning {name}", "trial", "score", f"{len(trials)} of {len(study.trials)} trials ran every fold.")
    chart.add_scatter("trials", trial_numbers, scores, "markers")
    chart.add_scatter("best so far", trial_numbers, best_scores, line={"shape": "hv"})
    yield chart
    # The first trial is the untuned model, which has no sampled parameters.
    # Few trials run every fold, so they are compared on the first, unless the model reports no fold's loss.
    sampled_trials = [
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=value)
        for trial in study.trials
        if trial.params and (value := trial.intermediate_values.get(1, trial.value)) is not None
    ]
    if len(sampled_trials) >= 5:
        sampled_study = create_study(direction=study.direction)
        sampled_study.add_trials(sampled_trials)
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            importances = optuna.importance.get_param_importances(sampled_study, evaluator=evaluator)
        importances = {key.removeprefix("params."): value for key, value in importances.items()}
        caption = "Hyperparameter importance by PED-ANOVA, from each trial's first fold."
        yield plot_ranked_bars(f"What matters to {name}", importances, "importance", caption)


def _plot_validation_curve(path: Path) -> Chart:
    record = read_record(path)
    scores = np.array(record["scores"], float)
    caption = "Error bars are the standard deviation across folds."
    chart = Chart(f"{record['name']} against {record['setting']}", record["setting"], record["metric"], caption)
    error_bars = {"type": "data", "array": np.nanstd(scores, 1), "thickness": 1}
    chart.add_scatter("", range(len(record["values"])), np.nanmean(scores, 1), "lines+markers", error_y=error_bars)
    chart.set_x_categories(record["values"])
    return chart


def _plot_leaderboard_scores(entries: list[LogEntry], summary: dict[str, str]) -> Iterator[ReportElement]:
    caption = " ".join(f"{name.capitalize()} leaderboard: {summary[name]}" for name in _LEADERBOARDS if name in summary)
    chart = Chart("Out of fold against the leaderboard", "out-of-fold score", "leaderboard score", caption)
    score_pairs = []
    for leaderboard in _LEADERBOARDS:
        if scored_entries := [entry for entry in entries if leaderboard in entry]:
            labels = [format_label(f"{format_reference(item)} {item.get('note', '')}", 80) for item in scored_entries]
            pairs = np.array([(entry["score"], entry[leaderboard]) for entry in scored_entries])
            chart.add_scatter(leaderboard, pairs[:, 0], pairs[:, 1], "markers", marker={"size": 9}, hovertext=labels)
            score_pairs.append(pairs)
    if not score_pairs:
        return
    oof_scores = np.concatenate(score_pairs)[:, 0]
    bounds = [oof_scores.min(), oof_scores.max()]
    chart.add_reference_line(bounds, bounds)
    chart.update_layout(showlegend=True)
    yield chart
    if len(score_pairs[0]) >= 5 and np.cov(score_pairs[0], rowvar=False)[0, 1] <= 0:
        problem = "Out-of-fold and leaderboard scores are not positively correlated."
        yield Finding(8, f"{problem} Check that the validation scheme matches the train/test split.")
