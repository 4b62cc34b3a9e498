"""A study's trials and their storage: an Optuna journal file with one line for each finished trial."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import TrialState

from foldwise.competition.metrics import Metric
from foldwise.config import Settings
from foldwise.search.space import SearchSpace
from foldwise.storage.atomic import write_atomically
from foldwise.storage.store import FORMAT_VERSION, check_format_version


@dataclass
class TrialRecord:
    """One trial of a study.

    Attributes:
        number: Its index in sampling order.
        params: The settings that it overrides.
        state: Whether it is running, complete, pruned or failed.
        losses: Its mean loss after each fold. Lower is better.
        error: Its score, signed so that lower is better.
        duration: The total seconds of its fits.
    """

    number: int
    params: Settings
    state: TrialState = TrialState.RUNNING
    losses: list[float] = field(default_factory=list)
    error: float = 0.0
    duration: float = 0.0

    @property
    def is_finished(self) -> bool:
        return self.state.is_finished()

    def add_duration(self, seconds: float) -> None:
        """Add `seconds` to the time spent in this trial's fits."""
        self.duration += seconds


class StudyStorage:
    """Reads and appends to a study's journal. The caller must hold the study's lock.

    Args:
        path: The journal file, which is created if it does not exist.
        model_name: The name of the tuned model.
        metric: The metric of the trials' scores.
        space: The parameters that are tuned.

    Attributes:
        trials: The complete and pruned trials, by number.
    """

    def __init__(self, path: Path, model_name: str, metric: Metric, space: SearchSpace) -> None:
        _truncate_partial_line(path)
        self._path, self._model_name = path, model_name
        self.space, self._distributions = space, space.build_distributions()
        # The journal holds scores and records hold errors. The conversion is its own inverse.
        self._convert_sign = metric.convert_to_error
        self._direction = StudyDirection.MAXIMIZE if metric.higher_is_better else StudyDirection.MINIMIZE
        self._study = self._open_study(path)
        optuna_trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
        self.trials = {trial.number: trial for trial in map(self._convert_optuna_trial, optuna_trials)}

    def add_trial(self, trial: TrialRecord, state: TrialState) -> None:
        """Append `trial` to the journal with its final `state`."""
        optuna_trial = optuna.create_trial(
            state=state,
            value=self._convert_sign(trial.error) if state == TrialState.COMPLETE else None,
            params=trial.params,
            distributions={key: self._distributions[key] for key in trial.params},
            intermediate_values=dict(enumerate(map(self._convert_sign, trial.losses), 1)),
            user_attrs={"trial": trial.number, "seconds": round(trial.duration, 3)},
        )
        optuna_trial.datetime_start = datetime.now() - timedelta(seconds=trial.duration)
        optuna_trial.datetime_complete = datetime.now()
        self._study.add_trial(optuna_trial)
        if state != TrialState.FAIL:
            self.trials[trial.number] = trial

    def sort_journal(self) -> None:
        """Rewrite the journal so that Optuna's numbers, which follow the order of its lines, are the trials' own."""
        stored_trials = self._study.get_trials(deepcopy=False)
        is_sorted = all(trial.user_attrs.get("trial") == trial.number for trial in stored_trials)
        # A journal from version 0.1.0 keeps its numbers, which the user may have noted.
        if is_sorted or not self._study.user_attrs.get("sorted"):
            return
        # A trial that was run again replaces its earlier attempt.
        trials_by_number = {trial.user_attrs["trial"]: trial for trial in stored_trials}
        with write_atomically(self._path) as temporary_path:
            study = self._open_study(temporary_path)
            for number in range(max(trials_by_number) + 1):
                abandoned_trial = optuna.create_trial(state=TrialState.FAIL, user_attrs={"trial": number})
                study.add_trial(trials_by_number.get(number, abandoned_trial))
        self._study = self._open_study(self._path)

    def rank_completed_trials(self) -> list[TrialRecord]:
        """Return the complete trials, best first."""
        completed_trials = (trial for trial in self.trials.values() if trial.state == TrialState.COMPLETE)
        return sorted(completed_trials, key=lambda trial: (trial.error, trial.number))

    def rank_pruned_trials(self) -> list[TrialRecord]:
        """Return the pruned trials, best first: by the number of folds that they ran, and then by their loss."""
        pruned_trials = (trial for trial in self.trials.values() if trial.state == TrialState.PRUNED)
        return sorted(pruned_trials, key=lambda trial: (-len(trial.losses), trial.losses[-1:], trial.number))

    def _open_study(self, path: Path) -> optuna.Study:
        storage, name = open_optuna_storage(path), self._path.stem
        study = create_study(storage=storage, study_name=name, direction=self._direction, load_if_exists=True)
        if not study.user_attrs:
            study.set_user_attr("sorted", True)
        study.set_user_attr("format", FORMAT_VERSION)
        study.set_user_attr("model", self._model_name)
        return study

    def _convert_optuna_trial(self, trial: optuna.trial.FrozenTrial) -> TrialRecord:
        losses = [self._convert_sign(value) for _, value in sorted(trial.intermediate_values.items())]
        error, attributes = self._convert_sign(trial.value or 0), trial.user_attrs
        return TrialRecord(attributes["trial"], trial.params, trial.state, losses, error, attributes["seconds"])


def create_study(**arguments: Any) -> optuna.Study:
    """Call `optuna.create_study` with `arguments`, without its log message, and restore the user's verbosity."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(**arguments)
    finally:
        optuna.logging.set_verbosity(verbosity)


def open_optuna_storage(path: Path) -> optuna.storages.BaseStorage:
    """Open the journal file at `path`, and check its format version."""
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(path), _NullFileLock()))  # type: ignore[arg-type]
    for study in storage.get_all_studies():
        check_format_version(study.user_attrs.get("format"), path)
    return storage


def _truncate_partial_line(path: Path) -> None:
    """Remove a last line that a kill or a full disk left incomplete, since it would corrupt the next one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as journal:
        journal.seek(0)
        journal.truncate(journal.read().rfind(b"\n") + 1)


class _NullFileLock:
    """Replaces Optuna's lock file, which a killed process would leave behind. The store's lock guards the study."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
