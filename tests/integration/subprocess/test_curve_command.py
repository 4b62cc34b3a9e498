"""The `curve` command."""

import pytest
from helpers import run_cli
from rating_helpers import write_ratings_competition


def test_curve_command_over_train_share_prints_scores_and_writes_plot(project):
    write_ratings_competition(project).write_model("m", "mf")
    process = run_cli("-C", project.root, "curve", "m", "--values", "0.2,1")
    subsample_score, full_score = (float(line.split()[1]) for line in process.stdout.splitlines()[1:])
    assert subsample_score > full_score == pytest.approx(project.read_run_record("m")["score"], abs=1e-5)
    assert (project.root / "curves/m.train_share.png").read_bytes().startswith(b"\x89PNG")


def test_curve_command_with_unknown_setting_reports_key(project):
    write_ratings_competition(project).write_model("m", "mf")
    process = run_cli("-C", project.root, "curve", "m", "--setting", "params.factor", "--values", "2")
    assert "params.factor: unknown key" in process.stderr
