"""Sizing a model to the available time and memory, through its learning rate, its rounds and its training rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

from foldwise.auto.portfolio import REFERENCE_MODEL, SMALL_ROW_COUNT, PortfolioModel
from foldwise.auto.recipes import RecipeCandidate
from foldwise.auto.state import AutoState
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.execution.thread_planning import Workload
from foldwise.models.learner import Learner
from foldwise.models.learners import LEARNERS
from foldwise.models.resource_estimates import DataShape, ResourceEstimate, RuntimeEstimate
from foldwise.utils.gpu import list_visible_gpus
from foldwise.utils.system_resources import get_cpu_count, get_usable_memory

_TRAIN_FRACTIONS = (1.0, 0.5, 0.25, 0.1, 0.04, 0.015, 0.005)
_MAX_LEARNING_RATE = 0.2
_REFERENCE_LEARNING_RATE = 0.12
_MIN_FIXED_LEARNING_RATE, _MAX_FIXED_LEARNING_RATE = 0.05, 0.13
# On a table that needs more, the reference model and each of its feature candidates would take their whole allowance.
_REFERENCE_ROUNDS_PER_MINUTE = 500
_LAZY_CELL_SECONDS = 4e-8
# A fit on all rows has a quarter more of them than one of five folds has, and more rounds.
_REFIT_COST_RATIO = 1.4
_MAX_ROUNDS = 4_000
_MIN_EPOCHS, _MAX_EPOCHS = 7, 100
_MIN_ANNEALED_EPOCHS = 3
# On fewer rows, still more epochs gain nothing.
_MIN_ANNEALED_ROW_COUNT = 900
_MIN_GIBBS_SAMPLES, _MAX_GIBBS_SAMPLES = 40, 500
# Loading a fit's rows, and storing its model and predictions.
_FIT_OVERHEAD_SECONDS = 0.01
# On fewer rows, a ranking metric's curve is so noisy that its minimum is often a lucky early round. A ranker then runs
# for a fixed multiple of the rounds that the reference model implies, since the curve is flat after its true minimum.
_MIN_RANKER_STOPPING_ROWS = 50_000
_RANKER_STEP_SIZE_FACTOR = 1.5

# A learner's params, and the number of rounds that it is expected to run with them.
_Schedule = tuple[Settings, float]


@dataclass(frozen=True)
class BudgetedConfig:
    """A model's settings and its estimated duration.

    Attributes:
        settings: The contents of its model file.
        estimated_seconds: The duration of the whole run, including building its features.
        uncorrected_estimate: The learner's estimate for all fits of the run, before correction by measured durations.
        workload: The fits that run at once, unless they are unknown or on a GPU.
    """

    settings: Settings
    estimated_seconds: float
    uncorrected_estimate: RuntimeEstimate | None = None
    workload: Workload | None = None


class BudgetAllocator:
    """Estimates the durations of models, and chooses settings that keep them within a time limit.

    Args:
        competition: The source of the folds and the target.
        state: The measurements of earlier models, which correct the estimates.
        time_limit: The duration of the whole `auto` command, in seconds.
        thread_count: The number of cores of one model. The caller may change this attribute.
        is_remote: Whether those are the slots of a cluster, where a fit gets no more threads than its memory needs.
    """

    def __init__(
        self, competition: Competition, state: AutoState, time_limit: float, thread_count: int, is_remote: bool = False
    ) -> None:
        self._state, self.thread_count, self._is_remote = state, thread_count, is_remote
        self._folds, self._target, table = competition.folds, competition.target, competition.table
        self._raw_shape = DataShape.from_frame(table.labeled_frame.select(table.features), competition)
        last_split = self._folds.splits[-1]
        self._total_row_count = table.row_count
        self._train_row_count = len(last_split.train_rows)
        test_row_count = len(table.test_frame) * (1 if self._folds.is_cross_validated else 0.3)
        self._valid_row_count, self._test_row_count = len(last_split.valid_rows), test_row_count
        self._is_forecast = bool(competition.spec.forecast)
        is_ranking = competition.metric.problem_name == "ranking"
        self._has_few_queries = is_ranking and self._train_row_count < _MIN_RANKER_STOPPING_ROWS
        self._max_reference_rounds = _REFERENCE_ROUNDS_PER_MINUTE * max(1, time_limit / 60)
        # Below these rates, the time is better spent on more models.
        self._min_learning_rate = 0.01 if time_limit >= 300 and self._train_row_count >= SMALL_ROW_COUNT else 0.025

    def allocate_budget(
        self, model: PortfolioModel, recipes: list[RecipeCandidate], time_limit: float
    ) -> BudgetedConfig | None:
        """Return the largest configuration of `model` on `recipes` that takes at most `time_limit` seconds, if any."""
        learner = LEARNERS[model.kind].model_construct(**model.params)
        runtime_ratio = self._state.get_runtime_ratio(model.kind)
        max_fraction = model.options.get("train_share", 1.0)
        min_fraction = 0 if model.is_required else model.min_train_share
        smaller_fractions = [fraction for fraction in _TRAIN_FRACTIONS if min_fraction <= fraction < max_fraction]
        max_memory_core_count = 1 if self._is_remote else self.thread_count
        for train_fraction in [max_fraction, *smaller_fractions]:
            shape = self._estimate_data_shape(recipes, train_fraction * model.row_factor, model.options)
            resources = learner.estimate_resources(shape)
            runtime, workload = self._estimate_total_runtime(learner, resources, shape, model.options)
            fixed_seconds = runtime_ratio * runtime.fixed_seconds + self._estimate_build_seconds(recipes)
            if fixed_seconds > time_limit or _count_memory_cores(resources) > max_memory_core_count:
                continue
            round_seconds = runtime_ratio * runtime.seconds_per_round
            max_rounds = (time_limit - fixed_seconds) / round_seconds if round_seconds else 0
            if schedule := self._choose_schedule(model, learner, max_rounds, train_fraction):
                params, expected_rounds = schedule
                settings = {"kind": model.kind, "features": model.features, **model.options}
                if train_fraction < 1:
                    settings["train_share"] = train_fraction
                if params:
                    settings["params"] = params
                return BudgetedConfig(settings, fixed_seconds + round_seconds * expected_rounds, runtime, workload)
        return None

    def estimate_fixed_config(
        self, settings: Settings, recipes: list[RecipeCandidate], learner: Learner | None = None
    ) -> BudgetedConfig:
        """Return a valid model's `settings` unchanged, with its duration on `recipes`, or 0 if that is unknown.

        `learner` is the model's own, which is needed if the estimate reads files that the settings name.
        """
        kind = settings["kind"]
        if kind not in LEARNERS:
            return BudgetedConfig(settings, 0)
        learner = learner or LEARNERS[kind].model_construct(**settings.get("params", {}))
        shape = self._estimate_data_shape(recipes, settings.get("train_share", 1), settings)
        resources = learner.estimate_resources(shape)
        if not resources.runtime:
            return BudgetedConfig(settings, 0)
        runtime, workload = self._estimate_total_runtime(learner, resources, shape, settings)
        fit_seconds = runtime.fixed_seconds + runtime.seconds_per_round * self._estimate_round_count(learner)
        fit_seconds *= self._state.get_runtime_ratio(kind)
        return BudgetedConfig(settings, fit_seconds + self._estimate_build_seconds(recipes), workload=workload)

    def _choose_schedule(
        self, model: PortfolioModel, learner: Learner, max_rounds: float, train_fraction: float
    ) -> _Schedule | None:
        """Return a schedule of at most `max_rounds` rounds, or None if that is too few to be useful."""
        if model.total_step_size:
            return _choose_fixed_schedule(model, model.total_step_size * train_fraction**0.3, max_rounds)
        if learner.round_type == "tree":
            total_step_size = self._estimate_total_step_size(learner) * train_fraction**0.3
            return self._choose_boosting_schedule(model, total_step_size, max_rounds)
        if model.epoch_scale:
            return _choose_annealed_schedule(model, self._train_row_count * train_fraction, max_rounds)
        if learner.round_type == "epoch":
            epoch_count = int(min(max_rounds, model.params.get("rounds", _MAX_EPOCHS)))
            patience = 3 if self._train_row_count > SMALL_ROW_COUNT else 6
            params = {"patience": patience} | model.params | {"rounds": epoch_count}
            return (params, min(epoch_count, self._state.passes)) if epoch_count >= _MIN_EPOCHS else None
        if learner.round_type == "sample":
            sample_count = int(min(max_rounds, _MAX_GIBBS_SAMPLES))
            params = model.params | {"passes": sample_count}
            return (params, sample_count) if sample_count >= _MIN_GIBBS_SAMPLES else None
        return model.params, 0

    def _choose_boosting_schedule(self, model: PortfolioModel, step_size: float, max_rounds: float) -> _Schedule | None:
        """Return the lowest useful learning rate at which `max_rounds` rounds add up to the total `step_size`."""
        # A booster that stops at half of its best round has nearly all of its gain.
        if max_rounds < max(15, step_size / _MAX_LEARNING_RATE / (3 if model.is_required else 1.5)):
            return None
        is_reference = model.name == REFERENCE_MODEL.name
        min_rate = max(model.rate_factor * self._min_learning_rate, step_size / _MAX_ROUNDS)
        if is_reference:
            min_rate, max_rounds = _REFERENCE_LEARNING_RATE, min(max_rounds, self._max_reference_rounds)
        min_rate = max(min_rate, model.params.get("learning_rate", 0))
        exact_rate = min(
            max(step_size / max(max_rounds - 25, 1), min_rate), _MAX_LEARNING_RATE, model.max_learning_rate
        )
        rate = float(f"{exact_rate:.2g}")
        rounds, patience = int(min(max_rounds, _MAX_ROUNDS)), max(10, round(1 / rate))
        if self._has_few_queries and model.params.get("ranking_loss") != "squared":
            rounds = min(rounds, round(_RANKER_STEP_SIZE_FACTOR * step_size / rate))
            return model.params | {"learning_rate": rate, "rounds": rounds, "patience": 0}, rounds
        params = {"patience": patience} | model.params | {"learning_rate": rate, "rounds": rounds}
        return params, min(rounds, step_size / rate + patience)

    def _estimate_round_count(self, learner: Any) -> float:
        if learner.round_type == "tree":
            return min(self._estimate_total_step_size(learner) / learner.learning_rate + 30, learner.rounds)
        if learner.round_type == "epoch":
            return min(self._state.passes, learner.rounds)
        return learner.passes if learner.round_type == "sample" else 0

    def _estimate_total_step_size(self, booster: Any) -> float:
        """Return the expected best round times the learning rate, scaled from the reference model's measurement."""
        ratio = booster.estimate_step_size_ratio(self._train_row_count, self._raw_shape.class_count)
        return min(self._state.pace * ratio, booster.max_step_size)

    def _estimate_data_shape(
        self, recipes: list[RecipeCandidate], train_fraction: float, options: Settings
    ) -> DataShape:
        test_row_count = self._test_row_count
        if options.get("refit") and self._folds.is_cross_validated:
            # Only the refit predicts the test rows.
            test_row_count /= len(self._folds.splits) + _REFIT_COST_RATIO
        return replace(
            self._raw_shape,
            train_row_count=self._train_row_count * train_fraction,
            prediction_row_count=self._valid_row_count + test_row_count,
            numeric_column_count=sum(recipe.numbers for recipe in recipes),
            categorical_column_count=sum(recipe.categories for recipe in recipes),
            level_count=sum(recipe.levels for recipe in recipes),
            nonzeros_per_row=sum(recipe.entries for recipe in recipes),
            sparse_column_count=sum(recipe.words for recipe in recipes),
        )

    def _estimate_total_runtime(
        self, learner: Learner, resources: ResourceEstimate, shape: DataShape, options: Settings
    ) -> tuple[RuntimeEstimate, Workload | None]:
        """Return the duration and the workload of a run with `options`, whose fits need `resources` on `shape`."""
        fit_runtime = resources.runtime
        assert fit_runtime
        fit_count: float = len(self._folds.splits)
        if not self._folds.is_cross_validated:
            # There is a final fit on all rows, and early stopping needs a separate fit for each split.
            fit_count += 1 + (fit_count if learner.stops_early else 0)
        elif options.get("refit"):
            fit_count += _REFIT_COST_RATIO
        fit_count *= options.get("seeds", 1)
        if self._is_forecast and not learner.needs_panel:
            # Each fit computes the forecast features of the rows that it reads.
            feature_seconds = _LAZY_CELL_SECONDS * shape.total_row_count * shape.column_count
            fit_runtime = replace(fit_runtime, fixed_seconds=fit_runtime.fixed_seconds + feature_seconds)
        workload = None
        if learner.uses_gpu or self._is_remote:
            speedup = min(max(1, len(list_visible_gpus())) if learner.uses_gpu else self.thread_count, fit_count)
        else:
            # The fits on inner splits finish before the others start.
            stage_count = 2 if learner.stops_early and not self._folds.is_cross_validated else 1
            parallel_fraction = learner.estimate_parallel_fraction(shape) or 0
            workload = Workload(int(fit_count / stage_count), parallel_fraction, _count_memory_cores(resources))
            speedup = workload.estimate_speedup(workload.count_useful_cores(self.thread_count))
        multiplier = (1 if learner.fits_heads_jointly else len(self._target.names)) * fit_count / speedup
        fixed_seconds = fit_runtime.fixed_seconds + _FIT_OVERHEAD_SECONDS
        return RuntimeEstimate(multiplier * fixed_seconds, multiplier * fit_runtime.seconds_per_round), workload

    def _estimate_build_seconds(self, recipes: list[RecipeCandidate]) -> float:
        encoding_count = sum(recipe.encoded for recipe in recipes) * len(self._folds.splits)
        nonzeros_per_row = sum(recipe.entries for recipe in recipes)
        fixed_seconds = 3e-4 * encoding_count + sum(recipe.fold_seconds for recipe in recipes) * len(self._folds.splits)
        return fixed_seconds + (3e-8 * encoding_count + 4e-8 * nonzeros_per_row) * self._total_row_count


def _count_memory_cores(resources: ResourceEstimate) -> int:
    """Return the number of cores whose share of the memory covers a fit that needs `resources`."""
    return max(1, math.ceil(resources.memory_bytes * get_cpu_count() / get_usable_memory()))


def _choose_annealed_schedule(model: PortfolioModel, row_count: float, max_rounds: float) -> _Schedule | None:
    """Return the most epochs up to `max_rounds` that are useful on `row_count` rows. All are expected to run."""
    useful_count = max(model.epoch_scale / max(row_count, _MIN_ANNEALED_ROW_COUNT) ** 0.5, _MIN_ANNEALED_EPOCHS)
    epoch_count = int(min(max_rounds, useful_count))
    if epoch_count < max(_MIN_ANNEALED_EPOCHS, useful_count / 4):
        return None
    # A shorter patience would stop the fit before its rate has fallen.
    return model.params | {"rounds": epoch_count, "patience": max(3, epoch_count // 2)}, epoch_count


def _choose_fixed_schedule(model: PortfolioModel, step_size: float, max_rounds: float) -> _Schedule | None:
    """Return the most rounds up to `max_rounds` that are useful, with the rate at which they add up to `step_size`."""
    rounds = int(min(max_rounds, step_size / _MIN_FIXED_LEARNING_RATE))
    if rounds < step_size / _MAX_FIXED_LEARNING_RATE:
        return None
    return model.params | {"learning_rate": float(f"{step_size / rounds:.2g}"), "rounds": rounds, "patience": 0}, rounds
