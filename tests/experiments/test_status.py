import json
import shutil

import pytest
from experiment_helpers import get_run_reference
from helpers import Project, simulate_table

from foldwise import FoldwiseError

STEP_SOURCE = "from helper import scale\n\ndef add(frame):\n    return {'more': scale(frame['x'])}\n"


def get_states(project):
    return {row.name: (row.state, row.why) for row in project.status().itertuples()}


def test_status_after_edit_outdates_only_dependents(blended_project, tmp_path):
    project = blended_project
    project.write_file("helper.py", "def scale(x):\n    return x * 2\n")
    project.write_file("features/custom.py", STEP_SOURCE)
    project.write_recipe("custom", {"use": "custom.py:add"})
    project.write_model("dependent", "logistic", features="custom")
    project.blend()
    run_keys = project.list_entries("runs/results")

    # Comments, renames and a move of the workspace change no key.
    project.write_file("features/custom.py", "# a comment\n" + STEP_SOURCE)
    (project.root / "models/tree.toml").rename(project.root / "models/renamed_tree.toml")
    (project.root / "features/custom.toml").rename(project.root / "features/renamed.toml")
    project.write_file("models/dependent.toml", 'kind = "logistic"  # a comment\nfeatures = "renamed"\n')
    project = Project(shutil.move(project.root, tmp_path / "moved"))
    project.blend()
    assert project.list_entries("runs/results") == run_keys

    edits = {"helper.py": "def scale(x):\n    return x * x\n", "features/custom.py": STEP_SOURCE.replace("'x'", "'z'")}
    for path, text in edits.items():
        project.write_file(path, text)
        states = get_states(project)
        assert {name for name, (state, _) in states.items() if state != "current"} == {"dependent", "blend"}
        assert states["dependent"] == ("outdated", "renamed, step 1 (custom.py:add): its code or file changed")
        project.blend()
        assert len(project.list_entries("runs/results") - run_keys) == 2
        run_keys = project.list_entries("runs/results")


def test_status_after_different_edits_names_each_cause(blended_project):
    blended_project.write_model("linear", "logistic", params={"C": 0.5})
    blended_project.write_model("added", "logistic", params={"C": 9.0})
    blended_project.write_model("typo", "logistc")
    states = get_states(blended_project)
    assert states["linear"] == ("outdated", "params.C was 1.0, is 0.5")
    assert [states[name][0] for name in ("added", "typo", "tree")] == ["new", "broken", "current"]
    seconds = blended_project.status().set_index("name")["seconds"]
    assert seconds["added"] == seconds["linear"] > seconds["tree"] == 0
    blended_project.write_competition(simulate_table(seed=1).drop(columns="when"))
    assert "other data: its train file" in get_states(blended_project)["tree"][1]


def test_status_omits_default_settings_that_the_stored_run_lacks(blended_project):
    path = blended_project.create_builder().require_run("linear").directory / "run.json"
    record = json.loads(path.read_bytes())
    del record["settings"]["seeds"], record["settings"]["params"]["C"]
    path.write_text(json.dumps(record), "utf-8")
    blended_project.write_model("linear", "logistic", train_share=0.5)
    assert get_states(blended_project)["linear"] == ("outdated", "train_share was 1.0, is 0.5")


def test_status_of_teammate_run_on_other_folds_gives_reason(blended_project, tmp_path):
    teammate = Project(tmp_path / "teammate")
    teammate.write_competition(simulate_table().drop(columns="when"), validation={"seed": 7})
    teammate.write_model("bayes", "naive_bayes")
    teammate.model()
    for directory in ("runs", "models"):
        shutil.copytree(teammate.root / directory, blended_project.root / directory, dirs_exist_ok=True)
    assert "bayes" not in blended_project.board()["name"].tolist()
    expected = ("outdated", "it was made on other folds: validation.seed was 7, is unset")
    assert get_states(blended_project)["bayes"] == expected
    with pytest.raises(FoldwiseError, match=r"cannot be compared or blended here.*validation\.seed"):
        blended_project.compare("linear", get_run_reference(teammate, "bayes"))


def test_status_names_the_setting_whose_input_changed(project):
    project.write_competition(target="v", metric="rmse", validation={"folds": 2})
    project.write_file("competition/original.csv", simulate_table(50, seed=1))
    project.write_file("models/shift.py", "def shift(values): return values + 1\n")
    project.write_model("base", "constant")
    options = {"extra": "original.csv", "postprocess": "shift.py:shift", "pseudo_labels": "base"}
    project.write_model("m", "constant", **options)
    project.write_model("residual", "constant", offset="base")
    project.model()
    project.write_file("competition/original.csv", simulate_table(50, seed=2))
    project.write_file("models/shift.py", "def shift(values): return values + 2\n")
    project.write_model("base", "constant", seed=1)
    states = get_states(project)
    assert states["m"] == ("outdated", "; ".join(f"the file or run under {setting} changed" for setting in options))
    assert states["residual"] == ("outdated", "a run that it reads changed: ['base']")
