"""Keeping `ensembles/auto.toml` and its submission at a blend of the models finished so far."""

import itertools
import logging
import math
import time
import timeit

from foldwise.auto.many_classes import has_few_rows_per_class
from foldwise.competition.competition import Competition
from foldwise.competition.metrics.probabilities import ClassBalancedMetric
from foldwise.config import Settings
from foldwise.config.generated_files import can_write_file, write_generated_file
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.engine.nested_predictions import NestedPredictionLoader
from foldwise.ensembles.cross_fit_plans import are_runs_prone_to_bias
from foldwise.ensembles.runner import run_ensemble
from foldwise.models.runs import Run
from foldwise.storage.columns import to_numpy_index

logger = logging.getLogger(__name__)

_SHRINKAGE = 30.0
# Under class balance, the few rows of a rare class decide the loss, so a pool overfits far sooner.
_BALANCED_SHRINKAGE = 150.0
# The loss of nearly separable classes is so flat that a stronger penalty would dominate it.
_MANY_CLASS_SHRINKAGE = 3.0
# Beyond this many, members are variants of each other, whose weights can cancel at a lower penalty.
_DISTINCT_MEMBER_COUNT = 30
_MIN_ROWS_PER_UNBOUNDED_WEIGHT = 400
# Fitting weights calls a custom metric about this often for each member and fold.
_METRIC_CALLS_PER_WEIGHT = 100
_MAX_METRIC_TIME_FRACTION = 0.03


class Blender:
    """Blends the finished models in the workspace of `builder`, for a call of `time_limit` seconds.

    Every model is a member. Listing only those with positive weight would hide that selection from the cross-fitted
    score, and bias it. So would keeping whichever of the successive blends scored best.

    Attributes:
        name: The ensemble's name: the first of "auto", "auto2", ... that the user has not taken.
        best_run: The run of the blend that is submitted.
        stack_runs: The runs of second-level ensembles, which are members beside the models, by name.
        is_prone_to_bias: Whether the last blend had so few rows, or so weak a signal, that choosing by score would bias
            its score.
    """

    def __init__(self, builder: Builder, time_limit: float = math.inf) -> None:
        self._builder, self._competition, self._time_limit = builder, builder.competition, time_limit
        catalog, get_path = builder.catalog, builder.catalog.ensembles.config_directory.get_file_path
        names = itertools.chain(["auto"], (f"auto{number}" for number in itertools.count(2)))
        self.name = next(name for name in names if can_write_file(get_path(name)) and not catalog.is_model(name))
        if self.name != "auto":
            logger.info(f"A file that you wrote or edited is named 'auto', so this blend is named {self.name!r}.")
        self._path = get_path(self.name)
        self.best_run = catalog.find_run(self.name) if self._path.exists() else None
        self.stack_runs: dict[str, Run] = {}
        self.is_prone_to_bias = True
        self._blended_names: set[str] = set()
        self._is_nested = False
        self._last_duration = 0.0

    def is_stale(self, runs: dict[str, Run], is_nested: bool = False) -> bool:
        """Return whether `runs` or `is_nested` differ from those of the last `update_blend`."""
        return (runs | self.stack_runs).keys() != self._blended_names or is_nested != self._is_nested

    def estimate_duration(self, member_count: int) -> float:
        """Return the seconds that `update_blend` would take for `member_count` members, going by the last call."""
        return self._last_duration * ((member_count + 4) / (len(self._blended_names) + 4)) ** 1.3

    def update_blend(self, runs: dict[str, Run], is_nested: bool = False) -> None:
        """Blend `runs` by each applicable method, and write the best if it should replace `best_run`.

        `is_nested` is whether the nested predictions of all `runs` are cached, so that the score can use them.
        """
        # The duration decides how much time is reserved for the last blend, so it must not include a one-time import.
        import scipy.optimize  # noqa: F401

        start_time, builder, runs = time.time(), self._builder, runs | self.stack_runs
        loader = NestedPredictionLoader(builder.catalog, builder.datasets, builder.executor)
        self.is_prone_to_bias = are_runs_prone_to_bias(self._competition, runs.values())
        candidates = []
        for settings in self._build_candidate_settings(runs, is_nested):
            ensemble = builder.catalog.ensembles.create_ensemble(self.name, settings)
            members = {name: runs[name] for name in ensemble.members}
            run = run_ensemble(ensemble, members, self._competition, builder.executor, loader.load_member_stores)
            candidates.append((self._compute_loss(run), settings, run))
        _, settings, run = min(candidates, key=lambda candidate: candidate[0])
        if self._should_replace_blend(run) and can_write_file(self._path):
            write_generated_file(self._path, settings)
            self.best_run = run
        if self.best_run and self._competition.has_test:
            self._builder.submissions.write_submission(self.name, self.best_run)
        self._blended_names, self._is_nested, self._last_duration = set(runs), is_nested, time.time() - start_time

    def get_search_weights(self, runs: dict[str, Run], baseline: Run | None) -> dict[str, float]:
        """Return the weights of those of `runs` that clearly beat `baseline`. Varying the others would fit noise."""
        if not baseline or not self.is_prone_to_bias:
            return self._get_model_weights()
        weights = self.get_weights()
        names = [
            name for name in runs if name in weights and is_clearly_better(runs[name], baseline, self._competition)
        ]
        return {name: weights[name] for name in names}

    def get_weights(self) -> dict[str, float]:
        """Return each member's weight in the best blend."""
        return self.best_run.member_weights if self.best_run else {}

    def _get_model_weights(self) -> dict[str, float]:
        """Return `get_weights`, with the weight of each stack divided among the members of the blend it corrects."""
        weights = self.get_weights()
        while name := next((name for name in self.stack_runs if name in weights), None):
            stack_weight, first_key = weights.pop(name), next(iter(self.stack_runs[name].record["members"].values()))
            blend = Run.find_by_key(self._competition.store, first_key)
            for member, weight in blend.member_weights.items() if blend else ():
                weights[member] = weights.get(member, 0) + stack_weight * weight
        return weights

    def _should_replace_blend(self, run: Run) -> bool:
        # A score within folds errs lower the more members there are, so it would favor the earlier blend.
        if not self.best_run or self.is_prone_to_bias:
            return True
        return not is_clearly_better(self.best_run, run, self._competition)

    def _build_candidate_settings(self, runs: dict[str, Run], is_nested: bool = False) -> list[Settings]:
        competition, members = self._competition, sorted(runs)
        methods: list[Settings] = [{"method": "weights", "shrinkage": _SHRINKAGE}]
        if self._is_metric_too_slow(runs):
            methods[0]["surrogate"] = True
        if competition.target.problem_type.predicts_probabilities and len(members) > 1:
            methods.append({"method": "pool"} | self._select_pool_settings(len(members)))
        if self.is_prone_to_bias:
            # Choosing a method by its score would bias that score.
            is_log_loss = competition.metric.loss == "logloss" and not competition.metric.user_code
            methods = [methods[-1 if is_log_loss else 0] | ({} if is_nested else {"nested": False})]
        return [method | {"members": members} for method in methods]

    def _select_pool_settings(self, member_count: int) -> Settings:
        competition, metric = self._competition, self._competition.metric
        if has_few_rows_per_class(competition):
            return {"shrinkage": _MANY_CLASS_SHRINKAGE, "offsets": False}
        shrinkage = _BALANCED_SHRINKAGE if isinstance(metric, ClassBalancedMetric) else _SHRINKAGE
        rows_per_weight = len(competition.folds.get_oof_rows(0)) / member_count
        if rows_per_weight >= _MIN_ROWS_PER_UNBOUNDED_WEIGHT and metric.loss == "logloss":
            return {"shrinkage": shrinkage, "negative": True}
        if metric.name == "logloss" and competition.target.problem_type.has_class_outputs:
            # A row of several classes says more about each weight, so negative weights help on few rows too.
            return {"shrinkage": max(shrinkage, shrinkage * member_count // _DISTINCT_MEMBER_COUNT), "negative": True}
        return {"shrinkage": shrinkage}

    def _is_metric_too_slow(self, runs: dict[str, Run]) -> bool:
        """Return whether fitting weights for `runs` would spend too much of the time limit in a custom metric."""
        competition, metric = self._competition, self._competition.metric
        if not metric.user_code or metric.scores_labels:
            return False
        split = competition.folds.splits[-1]
        y_true = competition.target.values[to_numpy_index(split.valid_rows)]
        y_pred = next(iter(runs.values())).read_oof(competition)[split.repeat, split.valid_rows]
        metadata = competition.get_row_metadata(split.valid_rows)
        # The first call may import the user's libraries.
        duration = min(timeit.repeat(lambda: metric.compute_score(y_true, y_pred, metadata), number=1, repeat=2))
        call_count = _METRIC_CALLS_PER_WEIGHT * len(runs) * len(competition.folds.splits)
        return duration * call_count > _MAX_METRIC_TIME_FRACTION * self._time_limit

    def _compute_loss(self, run: Run) -> float:
        metric = self._competition.metric
        if not metric.scores_labels:
            return metric.convert_to_error(run.score)
        # A metric of labels is discontinuous and noisy, so selecting by it would bias the score. Use its surrogate.
        return float(run.compute_mean_row_losses(self._competition)[1].mean())


def delete_broken_ensembles(catalog: Catalog) -> None:
    """Delete the unedited ensembles of earlier calls that have a member whose file is no longer in `catalog`."""
    directory = catalog.ensembles.config_directory
    for name in catalog.ensemble_names:
        if not name.startswith("auto") or not can_write_file(directory.get_file_path(name)):
            continue
        if not set(directory.read_settings(name).get("members", [])) <= set(catalog.names):
            directory.get_file_path(name).unlink()
            # Another ensemble may have had this one as a member.
            delete_broken_ensembles(catalog)
            return


def is_clearly_better(run: Run, other: Run, competition: Competition) -> bool:
    """Return whether `run` beats `other` by the metric of `competition`, by more than the 95% margin."""
    difference = run.compute_score_difference(other)
    return difference.is_clear and competition.metric.convert_to_error(difference.value) < 0
