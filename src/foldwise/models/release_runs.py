"""Which results of release 0.1.0 are wrong under today's learners. All others stay current.

A fault that depends only on a learner's settings changes its key. One that depends on the data is looked for only in a
stored run of that release, so that computing a key does not otherwise parse the table.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.target_scaling import TargetScaler, has_large_offset
from foldwise.config import Settings
from foldwise.config.user_code import is_user_code
from foldwise.errors import FoldwiseError
from foldwise.features.recipe import Recipe
from foldwise.features.views.precision import SKLEARN_TREE_RESOLUTION, compute_offset, loses_precision
from foldwise.models.learner import Job, Learner
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.catboost import MIN_FULL_ITERATION_COUNT
from foldwise.models.learners.estimator_inspection import COLUMN_PARAMS
from foldwise.models.learners.library_booster import LibraryBooster
from foldwise.models.released_scores import has_wrong_scores
from foldwise.models.runs import Run
from foldwise.models.target_transforms import TARGET_TRANSFORMS
from foldwise.storage.keys import compute_key

# Recorded in the runs of models. Those of release 0.1.0 have none.
FIT_REVISION = 2
_VERDICT_FILE_NAME = "is_wrong.json"
# These learners have always standardized their targets and normalized their weights.
_SCALE_INVARIANT_KINDS = ("boost", "constant", "mlp", "torch_mlp")
_FOREST_KINDS = ("adaboost", "decision_tree", "extra_trees", "random_forest")
_LIBRARY_KINDS = ("catboost", "lightgbm", "xgboost")
_SUPERVISED_STEPS = {"leaf_indices", "past_rate", "select_best", "target_encode"}
# Normalizing weights whose mean is within this factor of 1 changes no result materially.
_MAX_MEAN_WEIGHT_RATIO = 1.25


@dataclass(frozen=True)
class ModelFacts:
    """The parts of a model's definition that decide whether a fault affected its run. `key` is its released key."""

    key: str
    kind: str
    params: Settings
    target_transform: str | None
    recipe: Recipe
    create_learner: Callable[[], Learner]
    code_files: tuple[Path, ...]


def has_revised_settings(learner: Learner) -> bool:
    """Return whether release 0.1.0 misread a parameter that `learner` passes through to its library."""
    if not isinstance(learner, LibraryBooster) or not learner.model_extra:
        return False
    is_dart = any(str(learner.get_param(name)).lower() == "dart" for name in ("booster", "boosting"))
    is_cut_wrongly = is_dart or learner.get_param("metric_period", 1) != 1
    # The release passed these to XGBoost's booster, which ignores them.
    was_ignored = learner.is_param_set("missing") or learner.is_param_set("feature_types")
    was_ignored |= learner.stops_early and bool(learner.get_param("early_stopping_min_delta"))
    return was_ignored or learner.has_column_params or (learner.stops_early and is_cut_wrongly)


def resolve_run_key(model: ModelFacts, competition: Competition) -> str:
    """Return `model.key`, or another key if release 0.1.0 stored a wrong run under it."""
    store, revised_key = competition.store, compute_key(model.key, FIT_REVISION)
    if Run.find_by_key(store, revised_key):
        return revised_key
    run = Run.find_by_key(store, model.key)
    try:
        if not run or "fit_revision" in run.record:
            return model.key
        if has_wrong_scores(run, competition):
            return revised_key
        if "libraries" not in run.record:
            return model.key
    except FoldwiseError:
        # Whatever reads the damaged record next reports it.
        return model.key

    def write_verdict(directory: Path) -> None:
        (directory / _VERDICT_FILE_NAME).write_text(json.dumps(_is_run_wrong(model, run, competition)), "utf-8")

    directory = store.get_or_create_cache_entry("verdicts", compute_key(revised_key, "verdict"), write_verdict)
    return revised_key if json.loads((directory / _VERDICT_FILE_NAME).read_bytes()) else model.key


def is_released_run(key: str, competition: Competition) -> bool:
    """Return whether release 0.1.0 stored the run with `key` in the workspace of `competition`."""
    try:
        return bool((run := Run.find_by_key(competition.store, key)) and "fit_revision" not in run.record)
    except FoldwiseError:
        # Whatever reads the damaged record next reports it.
        return False


def _is_run_wrong(model: ModelFacts, run: Run, competition: Competition) -> bool:
    checks = (_has_unscaled_weights, _has_unscaled_target, _has_merged_values, _has_misplaced_columns)
    if _has_reversed_calibrator(run) or any(check(model, competition) for check in checks):
        return True
    return _has_library_fault(model, run, competition)


def _has_reversed_calibrator(run: Run) -> bool:
    """Return whether Platt scaling reversed a fold's ranking, which inflated the score."""
    calibrators = [entry for entry in run.record.get("calibrators", {}).values() if entry["method"] == "platt"]
    return any(slope < 0 for calibrator in calibrators for slope, _ in calibrator["maps"])


def _has_unscaled_weights(model: ModelFacts, competition: Competition) -> bool:
    if not competition.spec.weight or model.kind == "constant":
        return False
    weights: Any = competition.get_row_metadata(np.flatnonzero(competition.target.labeled_mask)).weights
    if not weights.all():
        return True
    is_far_from_one = abs(np.log(weights.mean(dtype=np.float64))) > np.log(_MAX_MEAN_WEIGHT_RATIO)
    return bool(is_far_from_one) and model.kind not in _SCALE_INVARIANT_KINDS


def _has_unscaled_target(model: ModelFacts, competition: Competition) -> bool:
    target, metric = competition.target, competition.metric
    if target.classes:
        return False
    values = target.values[target.labeled_mask]
    if _SUPERVISED_STEPS & _collect_step_names(model) and has_large_offset(metric.to_additive_scale(values)):
        return True
    if model.kind in _SCALE_INVARIANT_KINDS:
        return False
    transform = model.target_transform or ("log1p" if metric.uses_log_scale else "none")
    min_std = LEARNERS.get(model.kind, Learner).min_target_std
    columns = TARGET_TRANSFORMS[transform][0](values).T
    return any(TargetScaler.fit(y, True, True, min_std) != TargetScaler() for y in columns)


def _has_merged_values(model: ModelFacts, competition: Competition) -> bool:
    frame = competition.table.labeled_frame.select(competition.table.features)
    columns = map(frame.values, frame.names("number", "time"))
    if model.kind in _FOREST_KINDS:
        return any(loses_precision(values, resolution=SKLEARN_TREE_RESOLUTION) for values in columns)
    return model.kind in _LIBRARY_KINDS and any(loses_precision(x, compute_offset(x)) for x in columns)


def _has_misplaced_columns(model: ModelFacts, competition: Competition) -> bool:
    """Return whether an estimator's parameters or source refer to columns. The user's code is not imported."""
    if "." not in model.kind and not is_user_code(model.kind):
        return False
    texts = [*model.params, *(path.read_text("utf-8", "replace") for path in model.code_files)]
    return any(name in text for text in texts for name in (*COLUMN_PARAMS, "ColumnTransformer", "column_transformer"))


def _has_library_fault(model: ModelFacts, run: Run, competition: Competition) -> bool:
    if model.kind not in _LIBRARY_KINDS:
        return False
    learner, problem_type = model.create_learner(), competition.target.problem_type
    assert isinstance(learner, LibraryBooster)
    task: Any = "multiclass" if problem_type.has_class_outputs else problem_type.head_task
    default_objective, traits = Job(task, 0, competition.metric.loss, 0).objective, learner.objective_traits
    if traits and traits.standard != default_objective:
        is_other_output = learner.gives_margins and problem_type.predicts_probabilities
        lacked_link = model.kind == "catboost" and traits.link != "identity" and task == "regression"
        if learner.stops_early or is_other_output or lacked_link:
            return True
    if learner.needs_raw_target and competition.metric.uses_log_scale and not model.target_transform:
        return True
    if model.kind == "xgboost":
        return learner.get_param("objective") == "binary:logitraw" or "tfidf" in _collect_step_names(model)
    is_long_binary_fit = task == "binary" and learner.rounds >= MIN_FULL_ITERATION_COUNT
    return model.kind == "catboost" and is_long_binary_fit and _has_short_refit(run)


def _has_short_refit(run: Run) -> bool:
    """Return whether a split was fitted again with so few rounds that CatBoost changed its defaults."""
    if "rounds" not in run.record:
        return False
    curves = json.loads((run.directory / "curves.json").read_bytes())
    for split_name, round_counts in run.record["rounds"].items():
        for head_index, round_count in enumerate(round_counts):
            curve_length = len(curves[split_name][head_index]) if split_name in curves else 0
            if curve_length < round_count < MIN_FULL_ITERATION_COUNT:
                return True
    return False


def _collect_step_names(model: ModelFacts) -> set[str]:
    return {step["use"] for step in _iter_steps(model.recipe.describe_lineage())}


def _iter_steps(lineage: Settings) -> Iterator[Settings]:
    yield from lineage["step"]
    for base in lineage["base"]:
        yield from _iter_steps(base)
