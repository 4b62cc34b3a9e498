"""The log loss of the online learners on a simulated click log."""

import pytest
from helpers import REPOSITORY, Project, copy_playbook


@pytest.fixture(scope="module")
def click_project(tmp_path_factory):
    root = copy_playbook(REPOSITORY, tmp_path_factory.mktemp("clicks"))
    Project.simulate(root / "competition/simulated", 100_000)
    return Project(root)


def read_score(project, name):
    return project.read_run_record(name)["score"]


def test_ftrl_with_same_settings_matches_vowpal_wabbit(click_project):
    ftrl_params = {"alpha": 0.1, "beta": 1.0, "l1": 1.0, "l2": 1.0}
    vw_params = {"args": "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l1 1 --l2 1"}
    click_project.write_model("actual", "ftrl", features="clean", params=ftrl_params)
    click_project.write_model("reference", "vw", features="clean", params=vw_params)
    assert read_score(click_project, "actual") == pytest.approx(read_score(click_project, "reference"), abs=1e-4)


@pytest.mark.parametrize("name", ["ffm", "fm", "relu", "ftrl_chosen"])
def test_interaction_model_on_simulated_interactions_beats_linear_ftrl(click_project, name):
    assert read_score(click_project, name) < read_score(click_project, "ftrl") - 0.001
