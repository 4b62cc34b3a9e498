"""Running a study's trials concurrently, within a budget."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import optuna
from optuna.trial import TrialState

from foldwise.config import Settings
from foldwise.config.user_code import describe_failure
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.execution.executor import DeadlineExceededError
from foldwise.models.cross_validation import compute_trial_scores
from foldwise.models.fold_loop import PrunedLossFinder, TrialOptions
from foldwise.models.input_cache import open_cache_scope
from foldwise.models.spec import Model
from foldwise.search.retained_fits import RetainedFits
from foldwise.search.study import StudyStorage, TrialRecord
from foldwise.search.trial_scheduler import TrialScheduler, compute_first_reduction_factor, compute_pruning_rungs
from foldwise.utils.threads import map_in_threads

logger = logging.getLogger(__name__)

DEFAULT_TRIAL_COUNT = 50
_DEFAULT_GRID_LIMIT = 1_000
_MAX_FAILURES = 5
_FINAL_RUN_SAFETY_FACTOR = 1.5
# The time of predicting the test rows with a trial's fits, relative to that of the fits.
_PREDICTION_TIME_FRACTION = 0.3
_MAX_CONCURRENT_TRIALS = 64


@dataclass(frozen=True)
class TuningBudget:
    """Limits on a study. `trial_count` includes stored trials, and `time_limit` is in seconds from `start_time`."""

    trial_count: int | None = None
    time_limit: float | None = None
    start_time: float = field(default_factory=time.time)


class TrialRunner:
    """Runs each trial on a thread that submits its fits to the builder's executor. Earlier trials have priority.

    Args:
        builder: Provides the datasets and the executor.
        build_model: Returns the model for a trial's parameters, or raises if the given deadline has passed.
        storage: The study, to which finished trials are added.
        retained_fits: Receives the fits of complete trials.
        slot_count: The number of the model's fits that the executor can run at once.
        budget: When to stop.
    """

    def __init__(
        self,
        builder: Builder,
        build_model: Callable[[Settings, float | None], Model],
        storage: StudyStorage,
        retained_fits: RetainedFits,
        slot_count: int,
        budget: TuningBudget,
    ) -> None:
        self._builder, self._competition = builder, builder.competition
        self._build_model, self._storage, self._slot_count = build_model, storage, slot_count
        self._retained_fits = retained_fits
        self._deadline = None if budget.time_limit is None else budget.start_time + budget.time_limit
        grid = storage.space.build_grid(budget.trial_count or _DEFAULT_GRID_LIMIT)
        trial_count = budget.trial_count or (None if self._deadline else DEFAULT_TRIAL_COUNT)
        splits = self._competition.folds.splits
        factor = compute_first_reduction_factor(len(splits[0].valid_rows))
        self._scheduler = TrialScheduler(storage.space, dict(storage.trials), trial_count, grid, factor)
        self._pruning_rungs = () if grid else compute_pruning_rungs(len(splits))
        self._active_trial_numbers: set[int] = set()
        self._failure_messages: list[str] = []
        self._storage_lock = threading.Lock()
        self._final_run_seconds = self._estimate_final_run_seconds()

    def run_trials(self) -> list[str]:
        """Run trials until the budget is spent, and return the error messages of those that failed."""
        from threadpoolctl import threadpool_limits

        # There are more threads than slots, since a trial may wait for the results of earlier trials.
        thread_count = min(6 * self._slot_count, _MAX_CONCURRENT_TRIALS)
        try:
            with threadpool_limits(1, "blas"), open_cache_scope() as cache_scope:
                list(map_in_threads(self._run_worker_loop, [cache_scope] * thread_count, thread_count))
        except BaseException:
            # After an interrupt in a notebook, the threads would otherwise start new trials.
            self._scheduler.stop_scheduling()
            self._builder.executor.cancel_tasks()
            raise
        return self._failure_messages

    def _run_worker_loop(self, cache_scope: str) -> None:
        try:
            while len(self._failure_messages) < _MAX_FAILURES and (trial := self._scheduler.get_next_trial()):
                state = self._evaluate_trial(trial, cache_scope)
                if state != TrialState.COMPLETE:
                    self._retained_fits.delete_fits(trial)
                with self._storage_lock:
                    self._storage.add_trial(trial, state)
                    self._scheduler.finish_trial(trial, state)
                    self._final_run_seconds = self._estimate_final_run_seconds()
        except DeadlineExceededError:
            self._scheduler.stop_scheduling()

    def _evaluate_trial(self, trial: TrialRecord, cache_scope: str) -> TrialState:
        builder, competition = self._builder, self._competition
        try:
            model = self._build_model(trial.params, self._get_deadline())
            options = self._create_trial_options(trial, cache_scope)
            directory = self._retained_fits.get_trial_directory(trial)
            self._active_trial_numbers.add(trial.number)
            scores = compute_trial_scores(model, competition, builder.datasets, builder.executor, options, directory)
            if np.isnan(scores).all():
                raise FoldwiseError("no fold has a score.")
        except optuna.TrialPruned:
            return TrialState.PRUNED
        except DeadlineExceededError:
            raise
        except Exception as error:
            raise_if_fatal(error)
            self._failure_messages.append(message := describe_failure(error, competition.store.root))
            logger.warning(f"Trial {trial.number} failed: {message}")
            return TrialState.FAIL
        finally:
            self._active_trial_numbers.discard(trial.number)
        score = float(np.nanmean(scores))
        trial.error = competition.metric.convert_to_error(score)
        logger.info(f"Trial {trial.number}: {competition.metric.name} {score:.5f}")
        with self._storage_lock:
            self._retained_fits.add_fits(trial, model.key)
        return TrialState.COMPLETE

    def _create_trial_options(self, trial: TrialRecord, cache_scope: str) -> TrialOptions:
        # The unmodified model is never pruned, so tuning cannot return a worse one.
        rungs = self._pruning_rungs if trial.params else ()
        fold_losses: list[float] = []

        def report_fold_loss(loss: float, find_pruned_loss: PrunedLossFinder | None) -> None:
            fold_losses.append(loss)
            rung = len(fold_losses)
            threshold = self._scheduler.wait_for_threshold(trial, rung) if rung in rungs else math.inf
            # The fit may have run on under an earlier, higher threshold. Only the rounds that this one allows count.
            pruned_loss = find_pruned_loss(threshold) if find_pruned_loss else None
            mean_loss = sum(fold_losses) / rung if pruned_loss is None else pruned_loss
            self._scheduler.report_loss(trial, mean_loss)
            if mean_loss > threshold:
                raise optuna.TrialPruned

        return TrialOptions(
            report_fold_loss,
            rungs,
            self._scheduler.track_first_threshold(trial) if rungs else None,
            cache_scope,
            saves_models=True,
            deadline=self._get_deadline,
            priority=trial.number,
            concurrent_trial_count=self._slot_count,
            # A trial runs past its next rung only on slots that would otherwise be idle.
            get_min_batch_size=lambda: self._slot_count // len(self._active_trial_numbers),
            report_fit_duration=trial.add_duration,
        )

    def _get_deadline(self) -> float | None:
        return self._deadline and self._deadline - self._final_run_seconds

    def _estimate_final_run_seconds(self) -> float:
        """Return the time to reserve for the best trial's run: its test predictions, and any fits that it lacks."""
        ranked_trials, folds = self._storage.rank_completed_trials(), self._competition.folds
        if not ranked_trials:
            return 0.0
        fold_fraction = _PREDICTION_TIME_FRACTION if self._retained_fits.has_fits(ranked_trials[0]) else 1
        fit_seconds = ranked_trials[0].duration * (fold_fraction + bool(folds.refit_split))
        return _FINAL_RUN_SAFETY_FACTOR * fit_seconds / min(self._slot_count, len(folds.splits))
