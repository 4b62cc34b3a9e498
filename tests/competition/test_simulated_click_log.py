import pandas as pd
import pytest
from helpers import REPOSITORY, copy_playbook

from foldwise import FoldwiseError, Workspace


def test_simulate_writes_log_in_avazu_format(tmp_path):
    Workspace.simulate(tmp_path, 20_000)
    train, test = (pd.read_csv(tmp_path / f"{part}.csv", dtype=str) for part in ("train", "test"))
    assert (train.shape, test.shape) == ((20_000, 24), (2_000, 23))
    assert train["id"].is_unique
    assert max(map(int, train["id"])) > 2**63
    assert (train["hour"].min(), test["hour"].min()) == ("14102100", "14103100")
    assert 0.2 < (~test["device_ip"].isin(train["device_ip"])).mean() < 0.7
    assert not test["C17"].isin(train["C17"]).all()


def test_simulate_over_real_files_raises(tmp_path):
    (tmp_path / "train.csv").write_text("real")
    with pytest.raises(FoldwiseError, match="was not simulated"):
        Workspace.simulate(tmp_path, 1_000)
    assert (tmp_path / "train.csv").read_text() == "real"


@pytest.mark.slow
def test_click_playbook_on_simulated_log_scores_every_definition(tmp_path):
    Workspace.simulate(tmp_path / "data", 20_000)
    root = copy_playbook(REPOSITORY, tmp_path / "work")
    leaderboard = Workspace(root, tmp_path / "data").blend()
    assert len(leaderboard) == len([*root.glob("models/*.toml"), *root.glob("ensembles/*.toml")])
    assert Workspace(root).score(root / "submissions/blend.csv", tmp_path / "data/answers.csv") < 0.54
