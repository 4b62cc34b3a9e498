"""The fits of a study's best trials, which become the runs of the tuned models."""

import shutil
from pathlib import Path

from foldwise.models.trial_fits import TrialFits
from foldwise.search.study import TrialRecord


class RetainedFits:
    """Holds the fits of the best `keep_count` distinct models under `directory`, and deletes those of other trials."""

    def __init__(self, directory: Path, keep_count: int) -> None:
        self._directory, self._keep_count = directory, keep_count
        self._ranked_fits: list[tuple[TrialRecord, TrialFits]] = []

    def get_trial_directory(self, trial: TrialRecord) -> Path:
        """Return the directory for the fits of `trial`."""
        return self._directory / str(trial.number)

    def add_fits(self, trial: TrialRecord, model_key: str) -> None:
        """Rank the fits of the complete `trial`, whose model has `model_key`. The caller must hold a lock."""
        if self.find_fits(model_key):
            self.delete_fits(trial)
            return
        self._ranked_fits.append((trial, TrialFits(model_key, self.get_trial_directory(trial), trial.duration)))
        self._ranked_fits.sort(key=lambda pair: (pair[0].error, pair[0].number))
        if len(self._ranked_fits) > self._keep_count:
            self.delete_fits(self._ranked_fits.pop()[0])

    def delete_fits(self, trial: TrialRecord) -> None:
        """Delete the files of `trial`."""
        shutil.rmtree(self.get_trial_directory(trial), ignore_errors=True)

    def find_fits(self, model_key: str) -> TrialFits | None:
        """Return the fits of the model with `model_key`, if they are held."""
        return next((fits for _, fits in self._ranked_fits if fits.model_key == model_key), None)

    def has_fits(self, trial: TrialRecord) -> bool:
        """Return whether the fits of `trial` are held."""
        return any(other is trial for other, _ in self._ranked_fits)
