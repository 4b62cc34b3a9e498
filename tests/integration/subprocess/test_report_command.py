import numpy as np
import pytest
from helpers import Project, run_cli, simulate_table


@pytest.mark.slow
def test_report_command_after_init_prints_findings_by_priority(tmp_path):
    frame = simulate_table(800).drop(columns=["v", "when"]).assign(counter=np.arange(800) * 0.5, constant=1)
    frame["refund"] = frame["y"] * 5
    frames = {"train": frame[:600], "test": frame[600:].drop(columns="y")}
    Project.init(tmp_path / "work", frames, validation={"scheme": "stratified"})
    result = run_cli("-C", tmp_path / "work", "report")
    assert result.returncode == 0, result.stderr
    leak, drift, missing_runs, redundant_columns = result.stdout.splitlines()
    assert "'refund'" in leak
    assert "'counter'" in drift
    assert "no current run" in missing_runs
    assert "'constant'" in redundant_columns
    assert not (tmp_path / "work/runs/results").exists()
