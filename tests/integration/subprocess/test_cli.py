import json
import os
import subprocess
import sys

import numpy as np
import pytest
from experiment_helpers import CLASSES, build_blended_project, create_external_predictions
from helpers import run_cli, simulate_table

# Opening a workspace does not connect, so the address is never used.
DASK_LOGGING_SCRIPT = """
import logging
import sys
import distributed
from foldwise.cli.app import open_workspace

open_workspace(sys.argv[1])
for name in list(logging.root.manager.loggerDict):
    if name.partition(".")[0] in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).error(f"error from {name}")
logging.getLogger("foldwise.execution.dask_client").info("message from foldwise")
"""


def test_cli_from_files_produces_scored_submission(tmp_path):
    frame = simulate_table().drop(columns=["v", "when"])
    data_directory, root = tmp_path / "data", tmp_path / "work"
    data_directory.mkdir()
    frame[:300].to_csv(data_directory / "train.csv", index=False)
    frame[300:].drop(columns="y").to_csv(data_directory / "test.csv", index=False)
    frame[300:][["id", "y"]].to_csv(tmp_path / "answers.csv", index=False)
    assert "'y': binary" in run_cli("init", root, "--data", data_directory, "--metric", "auc").stdout
    executable = f"FOLDWISE={sys.executable} -m foldwise"
    subprocess.run(["make", "-C", root, executable, "features", "model", "blend"], check=True)
    leaderboard = json.loads(run_cli("-C", root, "board", "--json").stdout)
    assert {row["name"] for row in leaderboard} == {"blend", "lightgbm", "logistic"}
    assert {"kind", "std", "seconds"} <= leaderboard[0].keys()
    scores = [row["score"] for row in leaderboard]
    assert scores == sorted(scores, reverse=True)
    assert float(run_cli("-C", root, "score", root / "submissions/blend.csv", tmp_path / "answers.csv").stdout) > 0.8


def test_blend_with_failing_model_prints_other_rows_and_exits_with_1(project):
    project.write_competition().write_model("good", "logistic")
    project.write_model("bad", "custom.py:Broken")
    project.write_file("models/custom.py", "class Broken:\n    def __init__(self):\n        1 / 0\n")
    project.write_ensemble("blend", "mean")
    result = run_cli("-C", project.root, "blend")
    assert result.returncode == 1
    assert "models/bad.toml: ZeroDivisionError: division by zero (models/custom.py, line 3)" in result.stderr
    assert "Traceback" not in result.stderr
    assert "good" in result.stdout
    assert "blend.csv" not in project.list_entries("submissions")


def test_commands_with_nothing_to_do_import_no_heavy_library(project):
    project.write_competition().write_recipe("r", {"use": "rare"}, {"use": "target_encode"})
    for kind in ("lightgbm", "ftrl"):
        project.write_model(kind, kind, features="r")
    project.write_ensemble("e", "hill_climb")
    project.blend()
    for command in ("--help", "features", "model", "blend"):
        result = run_cli("-C", project.root, command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "foldwise.cli" in imported
        assert not imported & {"pandas", "polars", "numba", "sklearn", "lightgbm", "pyarrow", "scipy"}
        assert ("numpy" in imported) == (command != "--help")


def test_model_variant_is_written_only_if_valid_and_name_is_unused(project):
    def run_variant(*arguments):
        return run_cli("-C", project.root, "model", "tree", *arguments)

    build_blended_project(project)
    assert "Did you mean 'max_depth'" in run_variant("--set", "params.max_dept=1", "--as", "stump").stderr
    assert "is taken" in run_variant("--set", "params.max_depth=1", "--as", "linear").stderr
    assert "cannot name a model" in run_variant("--as", "../stump").stderr
    assert "--as NEW" in run_variant("--set", "params.max_depth=1").stderr
    assert project.list_entries("models") == {"linear.toml", "tree.toml"}
    assert "stump minus tree: " in run_variant("--set", "params.max_depth=1", "--as", "stump").stdout
    assert project.read_run_record("stump")["settings"]["params"]["max_depth"] == 1


def test_import_from_files_stores_predictions_that_join_blend(project):
    oof, test = create_external_predictions(project)
    arguments = ["--oof", project.write_file("oof.csv", oof), "--test", project.write_file("test.csv", test)]
    assert run_cli("-C", project.root, "import", "notebook", *arguments).returncode == 0
    np.testing.assert_allclose(project.oof("notebook"), oof[CLASSES][::-1], atol=1e-6)
    np.testing.assert_allclose(project.test_predictions("notebook"), test[CLASSES][::-1], atol=1e-6)
    project.write_model("linear", "logistic")
    project.write_ensemble("blend", "hill_climb")
    assert set(project.read_run_record("blend")["members"]) == {"linear", "notebook"}


def test_open_workspace_with_cluster_silences_dask_loggers_only():
    def capture_log(cluster_address):
        command = [sys.executable, "-c", DASK_LOGGING_SCRIPT, cluster_address]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    pytest.importorskip("distributed")
    assert "error from distributed.client" in capture_log("")
    assert capture_log("inproc://unused") == "message from foldwise\n"


def test_folds_to_a_closed_pipe_prints_no_error(project):
    project.write_competition()
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        command = [sys.executable, "-m", "foldwise", "-C", project.root, "folds"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "error" not in result.stderr.lower()
