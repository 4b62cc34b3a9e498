import subprocess

import pytest

from foldwise.scaffold.gitignore import GITIGNORE_TEXT, unignore_imports


@pytest.mark.parametrize("text", [GITIGNORE_TEXT, ".cache/\nruns/\nnotes.txt\n"])
def test_gitignore_keeps_imports_and_drops_other_runs(tmp_path, text):
    (tmp_path / ".gitignore").write_text(text)
    unignore_imports(tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    command = ["git", "check-ignore", "runs/imports/key/oof.parquet", "runs/results/key/oof.parquet"]
    ignored = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert ignored == ["runs/results/key/oof.parquet"]
