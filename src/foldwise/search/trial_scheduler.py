"""Sampling and pruning of trials. Both depend on the trials' numbers, never on the order in which they finish.

A study is therefore identical on any number of workers, and after any interruption.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Iterator

import optuna
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from foldwise.config import Settings
from foldwise.execution.executor import DeadlineExceededError
from foldwise.models.curve_pruning import LossThreshold
from foldwise.search.space import SearchSpace
from foldwise.search.study import TrialRecord, create_study

# Trial 0 is the unmodified model. The other trials below this number are sampled at random.
_STARTUP_TRIAL_COUNT = 10
_MIN_LAG, _MAX_LAG = 4, 63
# Successive halving (Jamieson and Talwalkar, 2016): one trial in this many is promoted at each rung after the first.
_REDUCTION_FACTOR = 2
_MIN_FIRST_FACTOR, _MAX_FIRST_FACTOR = 4, 8


def compute_pruning_rungs(fold_count: int) -> tuple[int, ...]:
    """Return the numbers of finished folds, below `fold_count`, at which a trial may be pruned.

    They are the powers of 2. With few folds, 3 is added, so that the trials are reduced as often.
    """
    rungs = (1, 2, 3, 4) if fold_count <= 8 else (2**power for power in range(fold_count.bit_length()))
    return tuple(rung for rung in rungs if rung < fold_count)


def compute_first_reduction_factor(valid_row_count: int) -> int:
    """Return how many trials a first fold of `valid_row_count` rows reduces to one. A larger fold is less noisy."""
    return min(max(round(math.log2(valid_row_count / 24)), _MIN_FIRST_FACTOR), _MAX_FIRST_FACTOR)


def _count_observed_trials(trial_number: int) -> int:
    """Return how many trials the sampler learns from. The latest quarter are excluded, so they may still be running."""
    return 0 if trial_number < _STARTUP_TRIAL_COUNT else trial_number - min(max(trial_number // 4, _MIN_LAG), _MAX_LAG)


class TrialScheduler:
    """Gives trials to concurrent threads, and decides which are pruned.

    Args:
        space: The parameters to sample.
        stored_trials: The trials of earlier calls, by number.
        trial_count: The total number of sampled trials, or None for no limit.
        grid: Parameter sets to try instead of sampling.
        first_reduction_factor: One trial in this many is promoted after the first fold.
    """

    def __init__(
        self,
        space: SearchSpace,
        stored_trials: dict[int, TrialRecord],
        trial_count: int | None,
        grid: list[Settings] | None,
        first_reduction_factor: int = _MIN_FIRST_FACTOR,
    ) -> None:
        self._first_reduction_factor = first_reduction_factor
        self._stored_trials, self._sampler = stored_trials, _TpeSampler(space)
        self._trials: list[TrialRecord] = []
        self._first_thresholds: dict[int, LossThreshold] = {}
        self._pending_trials = self._generate_grid_trials(grid) if grid else self._generate_sampled_trials(trial_count)
        self._is_stopped = False
        self._condition, self._sampling_lock = threading.Condition(), threading.Lock()

    def get_next_trial(self) -> TrialRecord | None:
        """Return the next trial once those that it is sampled from have finished, or None if there are no more."""
        with self._sampling_lock:
            return None if self._is_stopped else next(self._pending_trials, None)

    def report_loss(self, trial: TrialRecord, loss: float) -> None:
        """Record `loss` as the mean loss of `trial` over its folds so far."""
        with self._condition:
            trial.losses.append(loss)
            for number, threshold in self._first_thresholds.items():
                threshold.value = self._compute_threshold(number, 1)
            self._condition.notify_all()

    def track_first_threshold(self, trial: TrialRecord) -> LossThreshold:
        """Return an upper bound of `wait_for_threshold(trial, 1)`, which is updated as earlier trials report."""
        with self._condition:
            threshold = LossThreshold(self._compute_threshold(trial.number, 1))
            self._first_thresholds[trial.number] = threshold
            return threshold

    def wait_for_threshold(self, trial: TrialRecord, rung: int) -> float:
        """Wait for all earlier trials to pass `rung` folds, and return the highest loss there that promotes `trial`."""
        if not self._wait_for_trials(self._trials[: trial.number], rung):
            raise DeadlineExceededError("The study was stopped.")
        return self._compute_threshold(trial.number, rung)

    def finish_trial(self, trial: TrialRecord, state: TrialState) -> None:
        """Record the final `state` of `trial`."""
        with self._condition:
            trial.state = state
            self._first_thresholds.pop(trial.number, None)
            self._condition.notify_all()

    def stop_scheduling(self) -> None:
        """Abandon the trials that wait for others, and start no more."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()

    def _compute_threshold(self, trial_number: int, rung: int) -> float:
        losses = sorted(trial.losses[rung - 1] for trial in self._trials[:trial_number] if len(trial.losses) >= rung)
        if rung == 1:
            # Trials without a loss count too, so that the threshold only falls as their losses arrive.
            promoted_count = max((trial_number + 1) // self._first_reduction_factor, 1)
        else:
            promoted_count = max((len(losses) + 1) // _REDUCTION_FACTOR, 1)
        return losses[promoted_count - 1] if len(losses) >= promoted_count else math.inf

    def _generate_grid_trials(self, grid: list[Settings]) -> Iterator[TrialRecord]:
        stored_params = [trial.params for trial in self._stored_trials.values()]
        numbers = (number for number in itertools.count() if number not in self._stored_trials)
        return map(TrialRecord, numbers, (params for params in [{}, *grid] if params not in stored_params))

    def _generate_sampled_trials(self, trial_count: int | None) -> Iterator[TrialRecord]:
        for number in range(trial_count) if trial_count else itertools.count():
            if not self._wait_for_trials(self._trials[: _count_observed_trials(number)]):
                return
            trial = self._stored_trials.get(number) or TrialRecord(number, {})
            if number:
                self._sampler.sample_params(trial)
            self._trials.append(trial)
            if not trial.is_finished:
                yield trial

    def _wait_for_trials(self, trials: list[TrialRecord], fold_count: float = math.inf) -> bool:
        """Wait until each of `trials` has finished or has `fold_count` losses. Return False if the study stopped."""
        with self._condition:
            for trial in trials:
                while not (self._is_stopped or trial.is_finished or len(trial.losses) >= fold_count):
                    self._condition.wait()
            return not self._is_stopped


class _TpeSampler:
    """Optuna's tree-structured Parzen estimator, on an in-memory study that is told results in trial order."""

    def __init__(self, space: SearchSpace) -> None:
        self._distributions = space.build_distributions()
        self._study = create_study()
        self._unreported_trials: deque[tuple[optuna.Trial, TrialRecord]] = deque()

    def sample_params(self, record: TrialRecord) -> None:
        """Set `record.params`, unless an earlier call stored them."""
        while self._unreported_trials and self._unreported_trials[0][1].number < _count_observed_trials(record.number):
            trial, observed = self._unreported_trials.popleft()
            for fold_count, loss in enumerate(observed.losses, 1):
                trial.report(loss, fold_count)
            self._study.tell(trial, observed.error if observed.state == TrialState.COMPLETE else None, observed.state)
        if record.params:
            self._study.enqueue_trial(record.params)
        self._study.sampler = TPESampler(seed=record.number, n_startup_trials=1, multivariate=True, constant_liar=True)
        trial = self._study.ask(self._distributions)
        record.params = trial.params
        self._unreported_trials.append((trial, record))
