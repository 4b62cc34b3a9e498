"""The commands of docs/forecasting.md run as written, on simulated sales."""

import shutil

import polars as pl
import pytest
from helpers import Project
from manual_pages import read_code_blocks, run_commands

from foldwise.competition.forecast.simulate import PanelSimulator


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
def test_playbook_beats_the_naive_forecasts_and_takes_newer_history(tmp_path, monkeypatch):
    rows, next_rows, answers = PanelSimulator(period_count=428, has_covariates=True).simulate()
    train, newer_rows = rows.head(-28 * 12), rows.tail(28 * 12)
    test = newer_rows.head(14 * 12).drop("sales", "customers").with_row_index("id")
    tables = {"data/train": train, "data/test": test, "data/sample_submission": test.select("id", sales=0)}
    (tmp_path / "data").mkdir()
    for name, table in (tables | {"newer": newer_rows, "next": next_rows}).items():
        table.write_csv(tmp_path / f"{name}.csv")
    paths = {"DATA": "data", "NEXT_ROWS": "next.csv", "NEWER_ROWS": "newer.csv"}
    for name, path in paths.items():
        monkeypatch.setenv(name, str(tmp_path / path))
    monkeypatch.chdir(tmp_path)
    run_commands("\n".join(read_code_blocks("docs/forecasting.md", "sh")))
    scores = Project(tmp_path / "sales").board().set_index("name")["score"]
    assert scores[["blend", "events", "lightgbm"]].max() < scores[["naive", "seasonal_naive"]].min()
    forecasts = pl.read_csv(tmp_path / "sales/next.csv")["sales"]
    assert (forecasts - answers["sales"]).abs().mean() < 0.25 * answers["sales"].mean()
