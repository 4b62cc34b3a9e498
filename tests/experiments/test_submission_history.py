import shutil

import pytest

from foldwise import FoldwiseError


def test_log_tracks_leaderboard_and_exports_earlier_file(blended_project, tmp_path):
    project = blended_project
    first_content = (project.root / "submissions/blend.csv").read_bytes()
    first_reference = project.log()["submission"][0]
    project.write_ensemble("blend", "mean", weights=[9.0, 1.0])
    project.blend("blend", "tree")
    for name, public_score in ((first_reference, 0.40), ("blend", 0.45), ("tree", 0.9)):
        project.note(name, "=1+1", public_score)
    log = project.log()
    assert log["public"].tolist() == [0.40, 0.45, 0.9]
    assert log.attrs["public"].startswith("puts 2 of 3 pairs")
    assert log.attrs["first pick"].startswith(log["submission"][1])
    assert log.attrs["second pick"].startswith(first_reference)
    # The second export has no archived copy, so it rebuilds the file from the run.
    for _ in range(2):
        project.export(first_reference, tmp_path / "exported.csv")
        assert (tmp_path / "exported.csv").read_bytes() == first_content
        shutil.rmtree(project.root / "runs/submissions")
    with pytest.raises(FoldwiseError, match="no submission 'blnd'"):
        project.note("blnd", public=1.0)
