"""The summary that `auto` prints when it ends."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from foldwise.auto.table_profile import TablesProfile
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.errors import format_names
from foldwise.models.runs import Run
from foldwise.models.score_interval import ScoreIntervalEstimator


@dataclass(frozen=True)
class AutoSummary:
    """The results of one `auto` call.

    Attributes:
        ensemble_name: The name of the blend's file and submission.
        blend_run: The run of the best blend.
        weights: Each member's weight in it.
        runs: The run of each finished model, by name.
        feature_results: The value of `AutoState.verdicts`.
        dropped_columns: The columns that were dropped because of drift between train and test.
        skipped_models: The models that did not fit in the time limit.
        failures: The error message of each task that failed, by name.
        stop_reason: Why the call ended.
        tables: The features of the side tables, if there are any.
        unavailable_weights: The pretrained models whose download failed or did not finish.
    """

    ensemble_name: str
    blend_run: Run
    weights: dict[str, float]
    runs: dict[str, Run]
    feature_results: dict[str, Settings]
    dropped_columns: list[str]
    skipped_models: list[str]
    failures: dict[str, str]
    stop_reason: str
    tables: TablesProfile | None = None
    unavailable_weights: Sequence[str] = ()


def format_summary(summary: AutoSummary, competition: Competition) -> dict[str, str]:
    """Return the lines of `summary` by label, in terms of the metric of `competition`. Empty lines are left out."""
    metric = competition.metric
    runs, record, feature_results = summary.runs, summary.blend_run.record, summary.feature_results.values()
    kind_counts = Counter(run.record["kind"] for run in runs.values())
    best_name = min(runs, key=lambda name: metric.convert_to_error(runs[name].score))
    top_members = sorted(summary.weights.items(), key=lambda item: -item[1])[:5]
    top_weights = [f"{name} {weight:.2f}" for name, weight in top_members if weight >= 0.005]
    interval = ScoreIntervalEstimator(competition).estimate_interval(summary.blend_run)
    submission = f", submissions/{summary.ensemble_name}.csv" if competition.has_test else ""
    dropped_names = format_names(summary.dropped_columns)
    lines = {
        "ended": summary.stop_reason,
        "models": ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common()),
        "options": _format_option_counts(runs),
        "out of time": format_names(summary.skipped_models),
        "not downloaded": ", ".join(summary.unavailable_weights),
        "failed": "; ".join(f"{name}: {message}" for name, message in summary.failures.items()),
        "dropped": f"{dropped_names}, for drift between train and test" if dropped_names else "",
        "tables": summary.tables.format_contributions(runs.values(), metric) if summary.tables else "",
        "added": "; ".join(_format_feature_result(result) for result in feature_results if result["kept"]),
        "rejected": "; ".join(result["what"] for result in feature_results if not result["kept"]),
        "best model": f"{best_name}, {runs[best_name].score:.5f}",
        "blend": f"{record['kind']} of {len(record['members'])}: {', '.join(top_weights)}",
        "score": f"{metric.name} {record['score']:.5f}, cross-fitted",
        "test score": f"{interval.low:.5f} to {interval.high:.5f}, with 95% probability" if interval else "",
        "wrote": f"ensembles/{summary.ensemble_name}.toml{submission}",
    }
    return {label: text for label, text in lines.items() if text}


def _format_option_counts(runs: dict[str, Run]) -> str:
    """Return how many of `runs` have each of the options that `auto` may set."""
    settings = [run.record["settings"] for run in runs.values()]
    counts = {key: sum(item.get(key) is not None for item in settings) for key in ("refit", "extra", "pseudo_labels")}
    return ", ".join(f"{count} with {key}" for key, count in counts.items() if count)


def _format_feature_result(result: Settings) -> str:
    effect = "gain not measured" if result["gain"] is None else f"{result['gain']:.1%} lower loss"
    return f"{result['what']} ({effect})"
