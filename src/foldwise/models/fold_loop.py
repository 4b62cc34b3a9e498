"""The one training loop: early stopping, fitting, seed averaging and calibration over a list of splits.

Models, stacks and searches all train through it. A split's own held-out rows never choose its rounds or calibrator.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import score_held_out_rows
from foldwise.competition.split import Split
from foldwise.execution.executor import Deadline, Executor, ResourceRequest, Task
from foldwise.execution.thread_planning import plan_requests
from foldwise.models.calibration import Calibrator, fit_calibrator
from foldwise.models.composite_models import average_predictions
from foldwise.models.curve_pruning import CurvePruner, LossThreshold, find_pruned_loss
from foldwise.models.fit_inputs import create_seeded_plan, format_fit_name, get_seeds
from foldwise.models.fit_task import FitResult, FitTask, SplitData
from foldwise.models.fitted_model import FitPlan, LossCurves, select_best_rounds
from foldwise.models.learner import StagedLearner
from foldwise.models.nested_splits import NestedSplit, create_subsplit, gather_outside_predictions, get_fold_group
from foldwise.models.trial_context import add_trial_context
from foldwise.models.trial_fits import TrialFits
from foldwise.storage.columns import to_index_array
from foldwise.utils.progress import track_progress
from foldwise.utils.threads import cancel_futures, iterate_results

R = TypeVar("R")
# Maps a threshold to the loss at which it prunes a fit's curve, or to None if it does not.
PrunedLossFinder = Callable[[float], float | None]


@dataclass(frozen=True)
class TrialOptions:
    """Options for a fit that is only scored.

    Attributes:
        report_fold_loss: Called with each fold's provisional loss, and a finder if `loss_threshold` applied to the fit.
            It may raise to prune the trial, and must if the threshold stopped the fit.
        pruning_fold_counts: The numbers of finished folds at which `report_fold_loss` may raise.
        loss_threshold: Stops the first fit of a boosted learner with one head, if that cannot reach this loss.
        cache_scope: The study whose trials share their encoded and binned data, if any.
        saves_models: Whether to save the fitted models, so that a run can reuse them.
        deadline: When fits are abandoned.
        priority: The priority of the fits on the executor. Lower values start first.
        concurrent_trial_count: The number of trials, this one included, among which the cores are divided.
        get_min_batch_size: Returns how many fits to run at once even if that passes a pruning point.
        report_fit_duration: Called after each batch of fits with the sum of their durations in seconds.
    """

    report_fold_loss: Callable[[float, PrunedLossFinder | None], None] = lambda *_: None
    pruning_fold_counts: tuple[int, ...] = ()
    loss_threshold: LossThreshold | None = None
    cache_scope: str | None = None
    saves_models: bool = False
    deadline: Deadline = None
    priority: int = 0
    concurrent_trial_count: int = 1
    get_min_batch_size: Callable[[], int] = lambda: 1
    report_fit_duration: Callable[[float], None] = lambda _: None


@dataclass(frozen=True)
class FitEnvironment:
    """Where the fits of a `FoldLoop` get their data, run, and leave their results.

    Attributes:
        load_split_data: Returns the data of any of `FoldLoop.splits`.
        executor: Runs the fits.
        resources: What each fit needs.
        fits_directory: Receives the fitted models and intermediate results.
        progress_label: The label of the progress bar.
        stdout_path: A file for what the learner prints.
    """

    load_split_data: Callable[[Split], SplitData]
    executor: Executor
    resources: ResourceRequest
    fits_directory: Path
    progress_label: str
    stdout_path: Path | None = None


@dataclass
class FoldLoopResult:
    """The results of a `FoldLoop` by split. The dictionaries of a stage that did not run are empty.

    Attributes:
        fits: The predictions, averaged over seeds and calibrated.
        uncalibrated_fits: The predictions before calibration.
        calibrators: The calibrator applied to each split.
        rounds: The number of rounds of each head.
        loss_curves: The early-stopping curves of each seed.
    """

    fits: dict[Split, FitResult] = field(default_factory=dict)
    uncalibrated_fits: dict[Split, FitResult] = field(default_factory=dict)
    calibrators: dict[Split, Calibrator] = field(default_factory=dict)
    rounds: dict[Split, list[int]] = field(default_factory=dict)
    loss_curves: dict[Split, list[LossCurves]] = field(default_factory=dict)


class FoldLoop:
    """Fits one plan on some splits.

    Under cross-validation, a split's rounds and calibrator come from the other splits of its repeat. Otherwise they
    come from an inner split of its own training rows.

    Args:
        competition: The target, metric and validation scheme.
        plan: The learner and its options.
        scored_splits: The splits whose held-out rows are predicted.
        refit_split: A further fit on all rows, if one is needed.
        trial_options: Given for a fit that is only scored.
        is_isolated: Whether to use inner splits even under cross-validation.
        nested_splits: If given, a calibrator is fitted to their predictions instead of the other splits'.
        has_own_inner_splits: Whether inner splits are `Subsplit`s, as they must be for splits other than the folds.
    """

    def __init__(
        self,
        competition: Competition,
        plan: FitPlan,
        scored_splits: list[Split],
        refit_split: Split | None = None,
        trial_options: TrialOptions | None = None,
        is_isolated: bool = False,
        nested_splits: Sequence[NestedSplit] = (),
        has_own_inner_splits: bool = False,
    ) -> None:
        self._competition, self._plan, self._scored_splits = competition, plan, scored_splits
        self._is_trial, self._options = trial_options is not None, trial_options or TrialOptions()
        self._refit_splits = [refit_split] if refit_split else []
        self._learner = learner = plan.create_learner()
        self._uses_early_stopping = learner.stops_early
        self._has_decision_scores = plan.has_decision_scores(learner)
        self._calibration_method = plan.get_calibration_method(learner)
        self._inner_splits: dict[Split, Split] = {}
        self._nested_splits = list(nested_splits) if self._calibration_method else []
        needs_inner_splits = is_isolated or not competition.folds.is_cross_validated
        if needs_inner_splits and (self._uses_early_stopping or self._calibration_method):
            for split in scored_splits or self._refit_splits:
                inner = competition.folds.create_inner_split(split)
                if has_own_inner_splits:
                    inner = create_subsplit(competition.folds, split, "inner", inner.train_rows, inner.valid_rows)
                self._inner_splits[split] = inner

    @property
    def splits(self) -> list[Split]:
        """Every split that is fitted, inner and nested splits included."""
        return [*self._scored_splits, *self._inner_splits.values(), *self._nested_splits, *self._refit_splits]

    @property
    def final_splits(self) -> list[Split]:
        """The splits whose models predict new rows."""
        return self._refit_splits or self._scored_splits

    def fit_splits(
        self, environment: FitEnvironment, check_first_split: Callable[[np.ndarray], None] | None = None
    ) -> FoldLoopResult:
        """Run every fit whose result is not already in `environment.fits_directory`.

        Args:
            environment: The fits' data, executor and directory.
            check_first_split: Receives the first split's held-out predictions before any other fit runs, and may raise.
                It is not called if they would need an inner split or a calibrator.
        """
        if check_first_split and not (self._inner_splits or self._calibration_method):
            check_first_split(self._predict_first_split(environment))
        result, inner_splits = FoldLoopResult(), list(self._inner_splits.values())
        if self._uses_early_stopping:
            splits = inner_splits or self._scored_splits
            result.loss_curves = self._run_fit_tasks(
                environment, FitTask.create_early_stopping_task, FitTask.read_loss_curves, splits, {}
            )
            result.rounds = self._choose_rounds(result.loss_curves)
        if self._plan.options.refit and isinstance(self._learner, StagedLearner):
            result.rounds |= {split: self._scale_rounds(split, result.loss_curves) for split in self._refit_splits}

        # The refit is the longest fit, so it starts first.
        splits = [*self._refit_splits, *self._scored_splits, *(inner_splits if self._calibration_method else [])]
        nested_rounds = compute_median_rounds({split.name: counts for split, counts in result.rounds.items()})
        rounds = result.rounds | dict.fromkeys(self._nested_splits if nested_rounds else [], nested_rounds or [])
        result.fits = self._fit_and_predict(environment, [*splits, *self._nested_splits], rounds)

        if self._calibration_method:
            result.uncalibrated_fits = dict(result.fits)
            for split in [*self._scored_splits, *self._refit_splits]:
                calibrator = result.calibrators[split] = self._fit_calibrator(split, result.uncalibrated_fits)
                fit = result.fits[split]
                result.fits[split] = replace(
                    fit,
                    valid_predictions=calibrator.calibrate_predictions(fit.valid_predictions),
                    test_predictions=calibrator.calibrate_predictions(fit.test_predictions),
                )
        return result

    def predict_uncalibrated(self, environment: FitEnvironment, rounds: list[int] | None) -> list[np.ndarray]:
        """Return each scored split's held-out predictions after `rounds`, without early stopping or calibration."""
        splits = self._scored_splits
        fits = self._fit_and_predict(environment, splits, dict.fromkeys(splits, rounds) if rounds else {})
        return [fit.valid_predictions for fit in fits.values()]

    def reuse_trial_fits(self, environment: FitEnvironment, trial_fits: TrialFits) -> None:
        """Predict the test rows with `trial_fits`, which have this plan, and move them where `fit_splits` looks."""
        fit_tasks = list(self._create_fit_tasks(environment, self._scored_splits, {}))
        self._run_batch(environment, [trial_fits.create_completion_task(fit_task) for fit_task in fit_tasks])
        trial_fits.move_files(fit_tasks, environment.fits_directory)

    def _predict_first_split(self, environment: FitEnvironment) -> np.ndarray:
        """Return the first split's held-out predictions. They are slightly optimistic, using its own best rounds."""
        splits = self._scored_splits[:1]
        if not self._uses_early_stopping:
            return self._fit_and_predict(environment, splits, {})[splits[0]].valid_predictions
        previews = self._run_fit_tasks(environment, FitTask.create_preview_task, FitTask.read_preview, splits, {})
        return previews[splits[0]][0]

    def _fit_and_predict(
        self, environment: FitEnvironment, splits: list[Split], rounds: dict[Split, list[int]]
    ) -> dict[Split, FitResult]:
        seed_results = self._run_fit_tasks(
            environment, FitTask.create_training_task, FitTask.read_result, splits, rounds
        )
        return {split: self._average_seed_results(seed_results[split]) for split in splits}

    def _run_fit_tasks(
        self,
        environment: FitEnvironment,
        create_task: Callable[[FitTask, Path, Path | None], Task[None]],
        read_result: Callable[[FitTask, Path], R],
        splits: list[Split],
        rounds: dict[Split, list[int]],
    ) -> dict[Split, list[R]]:
        """Run the task of each split and seed, unless an interrupted run left its result."""
        seed_count, directory = self._plan.options.seeds, environment.fits_directory
        fit_tasks = list(self._create_fit_tasks(environment, splits, rounds))
        tasks = [create_task(fit_task, directory, environment.stdout_path) for fit_task in fit_tasks]
        reports_losses = self._is_trial and not rounds
        threshold = self._options.loss_threshold if reports_losses else None
        rate = self._learner.boosting_rate if threshold else None
        if scope := self._options.cache_scope:
            create_pruner = partial(CurvePruner, threshold, rate) if threshold and rate else None
            tasks = [add_trial_context(task, scope, create_pruner if task is tasks[0] else None) for task in tasks]
        pruning_fold_counts = self._options.pruning_fold_counts if reports_losses else ()
        pruning_points = [(fold_count - 1) * seed_count + 1 for fold_count in pruning_fold_counts]
        results: list[R] = []
        while (start := len(results)) < len(tasks):
            stop = next((point for point in pruning_points if point > start), len(tasks))
            batch = slice(start, max(stop, start + self._options.get_min_batch_size()))
            pending_tasks = [task for task in tasks[batch] if not (directory / task.output_files[-1]).exists()]
            self._run_batch(environment, pending_tasks)
            for fit_task in fit_tasks[batch]:
                results.append(read_result(fit_task, directory))
                if reports_losses and (len(results) - 1) % seed_count == 0:
                    self._report_fold_loss(fit_task, results[-1], rate if len(results) == 1 else None)
        remaining_results = iter(results)
        return {split: [next(remaining_results) for _ in get_seeds(self._plan.options, split)] for split in splits}

    def _run_batch(self, environment: FitEnvironment, tasks: list[Task[None]]) -> None:
        """Submit `tasks` and wait for them. The fewer they are, the more threads each gets."""
        options, slot_count = self._options, environment.executor.get_slot_count(environment.resources)
        trial_count = min(options.concurrent_trial_count, slot_count)
        resources = replace(environment.resources, concurrency=trial_count * min(slot_count // trial_count, len(tasks)))
        requests = [resources] * len(tasks)
        if trial_count == 1:
            # A task that only truncates its early-stopping fit is short, so a refit does not share the cores with it.
            counts = [len(list(group)) for _, group in itertools.groupby(tasks, lambda task: bool(task.input_files))]
            requests = [request for count in counts for request in plan_requests(resources, count, slot_count)]
        futures = []
        try:
            for task, request in zip(tasks, requests, strict=True):
                futures.append(environment.executor.submit(task, request, options.priority, options.deadline))
            list(track_progress(iterate_results(futures), environment.progress_label, len(futures)))
        finally:
            cancel_futures(futures)
        options.report_fit_duration(sum(future.duration for future in futures))

    def _create_fit_tasks(
        self, environment: FitEnvironment, splits: list[Split], rounds: dict[Split, list[int]]
    ) -> Iterator[FitTask]:
        for split in splits:
            data = environment.load_split_data(split)
            is_intermediate = self._options.saves_models and split in self._scored_splits
            is_final = not self._is_trial and (split.kind != "nested" or split in self._refit_splits)
            for seed in get_seeds(self._plan.options, split):
                plan = create_seeded_plan(self._plan, seed, split, self._competition.folds.fold_count)
                name = format_fit_name(split, seed)
                yield FitTask(name, plan, data, rounds.get(split), is_final or is_intermediate, is_intermediate)

    def _report_fold_loss(self, fit_task: FitTask, result: Any, learning_rate: float | None) -> None:
        """Report a loss for pruning. It is slightly optimistic, since it uses the fold's own best round.

        `learning_rate` is given if the fit had a pruner.
        """
        metric, valid = self._competition.metric, fit_task.data.valid
        if self._uses_early_stopping:
            loss = float(np.mean([min(curve, default=0) for curve in result]))
        elif self._calibration_method:
            return
        else:
            score = score_held_out_rows(self._competition, valid.y_true, result.valid_predictions, valid.metadata)
            loss = metric.convert_to_error(score)
        if np.isfinite(loss):
            finder = partial(find_pruned_loss, result[0], learning_rate) if learning_rate and len(result) == 1 else None
            self._options.report_fold_loss(loss, finder)

    def _get_reference_splits(self, split: Split) -> list[Split]:
        """Return the splits whose held-out rows may tune the model of `split`. Its own are never among them."""
        if split in self._inner_splits:
            return [self._inner_splits[split]]
        if split.kind == "refit":
            return self._scored_splits
        return [other for other in self._scored_splits if other.repeat == split.repeat and other is not split]

    def _choose_rounds(self, curves: dict[Split, list[LossCurves]]) -> dict[Split, list[int]]:
        rounds = {}
        for split in self._scored_splits or self._refit_splits:
            references = self._get_reference_splits(split)
            rounds[split] = select_best_rounds([fit for reference in references for fit in curves[reference]])
        for inner_split in self._inner_splits.values():
            rounds[inner_split] = select_best_rounds(curves[inner_split])
        if self._scored_splits:
            rounds |= dict.fromkeys(self._refit_splits, rounds[self._scored_splits[-1]])
        return rounds

    def _scale_rounds(self, refit_split: Split, curves: dict[Split, list[LossCurves]]) -> list[int]:
        """Return the rounds of a model's `refit`: those that suit the splits in `curves`, scaled to its row count."""
        assert self._plan.options.refit
        assert isinstance(self._learner, StagedLearner)
        splits = list(curves) or self._scored_splits
        if not self._competition.folds.is_cross_validated:
            splits = splits[-1:]
        factor = self._plan.options.refit.rounds_factor
        if factor is None:
            # An epoch already takes more steps on more rows.
            row_ratio = len(refit_split.train_rows) / np.mean([len(split.train_rows) for split in splits])
            factor = float(row_ratio) if self._learner.round_type == "tree" else 1.0
        rounds = [self._learner.rounds] * self._plan.output_count
        if curves:
            rounds = select_best_rounds([fit for split in splits for fit in curves[split]])
        return [max(1, round(factor * count)) for count in rounds]

    def _fit_calibrator(self, split: Split, fits: dict[Split, FitResult]) -> Calibrator:
        if self._nested_splits and split.kind == "fold":
            predictions = {nested: fits[nested].valid_predictions for nested in self._nested_splits}
            folds, group = self._competition.folds, get_fold_group(split)
            rows, scores = gather_outside_predictions(folds, predictions, split.repeat, group)
        else:
            references = self._get_reference_splits(split)
            rows = np.concatenate([to_index_array(reference.valid_rows) for reference in references])
            scores = np.concatenate([fits[reference].valid_predictions for reference in references])
        method = str(self._calibration_method)
        return fit_calibrator(self._competition, method, self._has_decision_scores, rows, scores)

    def _average_seed_results(self, results: list[FitResult]) -> FitResult:
        metric = self._competition.metric
        average = partial(
            average_predictions, uses_log_scale=metric.uses_log_scale, uses_median=metric.averages_by_median
        )
        return FitResult(
            average([result.valid_predictions for result in results]),
            average([result.test_predictions for result in results]),
            results[0].importances,
        )


def compute_median_rounds(rounds_by_split: dict[str, list[int]]) -> list[int] | None:
    """Return each head's median of `rounds_by_split`, if any, for a nested fit, which neither of its folds may stop."""
    split_rounds = [rounds for name, rounds in rounds_by_split.items() if name != "refit"]
    return np.rint(np.median(split_rounds, axis=0)).astype(int).tolist() if split_rounds else None
