import optuna
import pytest
from optuna.trial import TrialState
from study_helpers import read_trials

from foldwise.search.space import SearchSpace
from foldwise.search.study import StudyStorage, TrialRecord


@pytest.fixture
def storage(project):
    metric = project.write_competition().create_builder().competition.metric
    space = SearchSpace({"params": {"C": [0.1, 1.0]}}, "models/m.toml")
    return StudyStorage(project.root / "runs/studies/key.log", "m", metric, space)


def test_sort_journal_gives_optuna_the_trials_own_numbers_and_durations(project, storage):
    for number, state in [(3, TrialState.FAIL), (0, TrialState.COMPLETE), (3, TrialState.COMPLETE)]:
        storage.add_trial(TrialRecord(number, {}, state, error=number / 10, duration=2.0), state)
    storage.sort_journal()
    trials = read_trials(project)
    assert [trial.value for trial in trials] == [0.0, None, None, 0.3]
    assert trials[3].duration.total_seconds() == pytest.approx(2.0, abs=0.5)


def test_study_storage_keeps_optuna_verbosity(request):
    optuna.logging.set_verbosity(optuna.logging.INFO)
    request.getfixturevalue("storage")
    assert optuna.logging.get_verbosity() == optuna.logging.INFO
