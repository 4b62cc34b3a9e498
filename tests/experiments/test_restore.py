import json

import pytest
from experiment_helpers import get_run_reference
from typer.testing import CliRunner

from foldwise import FoldwiseError
from foldwise.cli import app


def test_restore_after_clean_recovers_files_and_predictions(blended_project):
    project, model_path = blended_project, blended_project.root / "models/linear.toml"
    original_text, original_reference = model_path.read_text(), get_run_reference(project, "blend")
    expected_predictions = project.read_submission("blend")["y"].astype(float).tolist()
    project.write_model("linear", "logistic", params={"C": 0.01})
    edited_text, run_count = model_path.read_text(), len(project.blend())

    declined = CliRunner().invoke(app, ["-C", str(project.root), "clean"], input="n\n")
    assert declined.stdout.endswith("Nothing was removed.\n")
    assert (project.root / ".cache/tables").exists()
    assert len(project.clean(remove=True)) == 2
    assert not (project.root / ".cache/tables").exists()

    project.restore(original_reference)
    assert model_path.read_text() == original_text
    assert [path.read_text() for path in project.root.glob("models/*.bak")] == [edited_text]
    assert get_run_reference(project, "blend") == original_reference
    assert len(project.board()) == run_count
    predictions = project.predict("blend", project.root / "competition/test.csv")
    assert predictions["y"].tolist() == pytest.approx(expected_predictions)


def test_restore_with_source_outside_workspace_raises(blended_project):
    run_directory = blended_project.create_builder().require_run("tree").directory
    (run_directory / "sources.json").write_text(json.dumps({"format": 1, "files": {"../outside.py": ""}}))
    with pytest.raises(FoldwiseError, match=r"'\.\./outside\.py' is not .* inside the workspace"):
        blended_project.restore(get_run_reference(blended_project, "tree"))
    assert not (blended_project.root.parent / "outside.py").exists()
