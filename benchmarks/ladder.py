"""Every entry of the click playbook on its simulated log, and the optimistic bias of `every_nth` validation."""

import re
from pathlib import Path

import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.click_log import ClickLog
from benchmarks.measure import print_table
from foldwise import Workspace

ROW_COUNT = 400_000
COMPARED_MODELS = ("ftrl", "ftrl_chosen", "ffm")


def run_benchmark(work_directory: Path) -> None:
    log = ClickLog(work_directory, ROW_COUNT)
    workspace = Workspace(log.root, log.data_directory)

    def compute_scores(*names: str) -> dict[str, list[str]]:
        """Return the formatted validation and test scores of each of `names`."""
        valid_scores = workspace.blend(*names).set_index("name")["score"]
        answers_path = log.data_directory / "answers.csv"
        test_scores = {name: workspace.score(log.root / f"submissions/{name}.csv", answers_path) for name in names}
        return {name: [f"{valid_scores[name]:.4f}", f"{test_scores[name]:.4f}"] for name in names}

    temporal_scores = compute_scores(*workspace.blend()["name"])
    print_table(["entry", "validation", "test"], [[name, *scores] for name, scores in temporal_scores.items()])

    temporal_oof = {name: workspace.oof(name)["click"] for name in COMPARED_MODELS}
    config_path = log.root / "competition/competition.toml"
    # The time column needs an explicit role, since `every_nth` does not give it one.
    every_nth = '[validation]\nscheme = "every_nth"\nn = 10\n\n[columns]\nhour = "time"\n'
    config_path.write_text(re.sub(r"(?s)\[validation\].*\[columns\]\n", every_nth, config_path.read_text()))
    train = pd.read_csv(log.data_directory / "train.csv", usecols=["id", "click"], dtype={"id": str}, index_col="id")
    rows = []
    for name, (_, test_score) in compute_scores(*COMPARED_MODELS).items():
        # Days differ in how predictable they are, so the schemes are compared on the rows that both hold out.
        common_oof = pd.concat([temporal_oof[name], workspace.oof(name)["click"]], axis=1, join="inner")
        losses = [f"{log_loss(train['click'][common_oof.index], column):.4f}" for column in common_oof.to_numpy().T]
        rows.append([name, *losses, temporal_scores[name][1], test_score])
    print_table(["model", "`time`: held out", "`every_nth`: held out", "`time`: test", "`every_nth`: test"], rows)
