"""The commands of docs/tables.md run as written."""

import shutil

import pandas as pd
import pytest
from helpers import Project, run_shell
from manual_pages import read_code_blocks


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
@pytest.mark.slow
def test_playbook_finds_the_relations_and_predicts_new_rows(tmp_path):
    output = run_shell("\n".join(read_code_blocks("docs/tables.md", "sh")), tmp_path).stdout
    [diagram] = read_code_blocks("docs/tables.md", "text")
    assert " ".join(diagram.split()) in " ".join(output.split())
    assert Project(tmp_path / "shop").board().set_index("name")["score"]["history"] > 0.9
    assert "Permutation importance of each table" in (tmp_path / "shop/report.html").read_text("utf-8")
    predictions = pd.read_csv(tmp_path / "new.csv")["left"]
    assert (len(predictions), predictions.min() < 0.1, predictions.max() > 0.9) == (50, True, True)
