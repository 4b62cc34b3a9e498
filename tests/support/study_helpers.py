"""Reading a project's only study through Optuna's own API."""

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage


def read_trials(project):
    (path,) = (project.root / "runs/studies").iterdir()
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path)))).trials


def read_trial_outcomes(project):
    """Return each trial's state, parameters, losses and score, by trial number."""
    return {
        trial.user_attrs["trial"]: (trial.state, trial.params, trial.intermediate_values, trial.value)
        for trial in read_trials(project)
    }
