"""The blocks of docs/playground.md, in order, on simulated abalone."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY, Project
from manual_pages import run_commands

# Three folds need no nested fits for the blend.
SHORTER_SETTINGS = {"n_splits=5": "n_splits=3", "n_estimators = 2000": "n_estimators = 20", "time=60": "time=2"}


def simulate_abalone(row_count, seed):
    rng = np.random.default_rng(seed)
    length = rng.uniform(0.2, 0.8, row_count)
    frame = pd.DataFrame({"Sex": rng.choice(list("FIM"), row_count), "Length": length.round(2)})
    for name, factor, power in [
        ("Diameter", 0.8, 1),
        ("Height", 0.3, 1),
        ("Whole weight", 5, 3),
        ("Shell weight", 1.4, 3),
    ]:
        frame[name] = (factor * length**power * rng.lognormal(0, 0.1, row_count)).round(3)
    rings = 2 + 14 * np.sqrt(frame["Shell weight"]) - (frame["Sex"] == "I")
    return frame.assign(Rings=(rings * rng.lognormal(0, 0.1, row_count)).round().astype(int))


def write_data(directory):
    frame = simulate_abalone(400, seed=0).rename_axis("id")
    directory.mkdir()
    frame[:300].to_csv(directory / "train.csv")
    frame[300:].drop(columns="Rings").to_csv(directory / "test.csv")
    frame[300:][["Rings"]].assign(Rings=10).to_csv(directory / "sample_submission.csv")
    original = simulate_abalone(100, seed=1)
    original.rename(columns=lambda name: name.lower().replace(" ", "_")).to_csv(directory / "original.csv", index=False)


def run_playbook(text):
    """Write each block of `text` that starts with a path, run the others, and return the Python blocks' variables."""
    namespace = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if path := re.match(r"# (\S+)\n", block):
            Path(path[1]).write_text(block, "utf-8")
        elif language == "python":
            exec(block, namespace)
        else:
            run_commands(block.replace("\\\n", ""))
    return namespace


@pytest.mark.slow
def test_playground_playbook_ends_with_a_bundle_that_reproduces_the_submission(tmp_path, monkeypatch):
    pytest.importorskip("xgboost")
    write_data(tmp_path / "data")
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    text = (REPOSITORY / "docs/playground.md").read_text("utf-8")
    for setting, shorter_setting in SHORTER_SETTINGS.items():
        text = text.replace(setting, shorter_setting)
    variables = run_playbook(text)

    scores = Project(tmp_path / "abalone").board().set_index("name")["score"]
    assert {"lightgbm_extra", "lightgbm_means", "robust", "old_tree", "residual", "pseudo", "final"} <= set(
        scores.index
    )
    # The simulated noise gives about 0.1, and a constant 0.38.
    assert scores.between(0.08, 0.25).all()
    assert scores["refitted"] == scores["xgboost"]
    assert scores["snapped"] != scores["lightgbm"]
    assert "splines_pred" in variables["fold"].x_train
    assert "Sex" in variables["booster"].feature_name()
    assert variables["shap_values"].shape == (100, 7)
    assert len(variables["rings"]) == 100
    pd.testing.assert_frame_equal(pd.read_csv("submission.csv"), pd.read_csv("submissions/final.csv"), rtol=1e-6)
