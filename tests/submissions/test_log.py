import shutil

import pytest
from helpers import Project


@pytest.fixture
def teammate(tmp_path):
    teammate = Project(tmp_path / "theirs").write_competition()
    teammate.write_model("m", "logistic", params={"C": 0.01})
    return teammate


@pytest.mark.parametrize("directories", [["submissions"], ["runs"], ["runs", "submissions"]])
def test_copy_of_teammates_directories_merges_logs(project, teammate, directories):
    project.write_competition().write_model("m", "constant")
    project.blend("m")
    project.note("m", "mine", public=0.5)
    own_file = (project.root / "submissions/m.csv").read_bytes()
    teammate.blend("m")
    teammate.note("m", "theirs")
    for name in directories:
        shutil.copytree(teammate.root / name, project.root / name, dirs_exist_ok=True)
    log = project.log()
    assert [note.split()[0] for note in log["note"]] == ["mine", "theirs"]
    assert log["public"][0] == 0.5
    project.blend("m")
    project.export("m", project.root / "exported.csv")
    assert (project.root / "exported.csv").read_bytes() == own_file


def test_edited_log_line_overrides_stored_copy(project):
    project.write_competition().write_model("m", "constant")
    project.blend("m")
    project.note("m", "typo")
    path = project.root / "submissions/log.jsonl"
    path.write_text(path.read_text().replace("typo", "corrected"))
    assert project.log()["note"].tolist() == ["corrected"]
