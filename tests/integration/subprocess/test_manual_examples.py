"""The manual's shell scripts and its notebook run as written."""

import re
import shutil

import nbclient
import nbformat
import pytest
from helpers import REPOSITORY, Project, run_cli, run_shell, simulate_table
from manual_pages import read_code_blocks

requires_bash = pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")


@requires_bash
@pytest.mark.slow
def test_quickstart_script_writes_scored_submission_and_report(tmp_path):
    result = run_shell("\n".join(read_code_blocks("docs/quickstart.md", "sh")), tmp_path)
    assert float(result.stdout.splitlines()[-1]) < 0.6
    assert (tmp_path / "work/report.html").exists()


@requires_bash
@pytest.mark.slow
def test_campaign_script_leaves_every_run_current(tmp_path):
    frame = simulate_table(300).drop(columns=["y", "when"])
    (tmp_path / "data").mkdir()
    frame[:250].to_csv(tmp_path / "data/train.csv", index=False)
    frame[250:].drop(columns="v").to_csv(tmp_path / "data/test.csv", index=False)
    # One repeat of three folds, and one iteration of most loops, keep the test short.
    script = "\n".join(read_code_blocks("docs/campaign.md", "sh")).replace("rmsle", "rmsle --set validation.folds=3")
    script = re.sub(r"(for (?:leaves|alpha|share|leaf) in )[^;]* ", r"\1", script)
    result = run_shell(script, tmp_path, DATA=str(tmp_path / "data"))
    assert result.stdout.count("95% interval") >= 21
    assert result.stderr.count("their_svm3.0: rmsle") == 1, "the teammate's model was refitted"
    assert "smooth, step 2 (scale): method was normal, is log" in result.stdout
    assert (tmp_path / "houses/first.csv").read_bytes() == (tmp_path / "houses/submissions/blend.csv").read_bytes()
    assert set(Project(tmp_path / "houses").status()["state"]) == {"current"}


@requires_bash
def test_shell_completion_expands_commands_and_options(tmp_path):
    script = run_shell("foldwise --show-completion; true", tmp_path).stdout
    for prefix, expected in {"foldwise bl": "blend", "foldwise tune --cl": "--cluster"}.items():
        query = f"COMP_WORDS=({prefix}); COMP_CWORD={prefix.count(' ')}; _foldwise_completion foldwise; echo $COMPREPLY"
        assert run_shell(f"{script}\n{query}", tmp_path).stdout.strip() == expected


@pytest.mark.slow
def test_tutorial_notebook_leaves_workspace_that_cli_can_use(tmp_path):
    notebook = nbformat.read(REPOSITORY / "docs/tutorial.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert float(notebook.cells[-1].outputs[0].text.removeprefix("accuracy:")) > 0.9
    result = run_cli("-C", tmp_path / "work", "predict", "pool", tmp_path / "work/competition/data/test.parquet")
    assert result.stdout == (tmp_path / "work/submissions/pool.csv").read_text()
