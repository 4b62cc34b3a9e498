import pytest

from foldwise import FoldwiseError


@pytest.mark.parametrize(
    "validation", [{}, {"scheme": "time", "column": "when"}, {"scheme": "group", "column": "when", "window": "1d"}]
)
def test_quick_screen_scores_last_fold_and_is_ranked_separately(project, validation):
    project.write_competition(validation=validation)
    project.write_model("m", "logistic")
    quick_row = project.model("m", quick=True).iloc[0]
    assert project.board().empty
    assert project.board(quick=True)["key"].tolist() == [quick_row["key"]]
    assert quick_row["score"] == pytest.approx(project.read_run_record("m")["fold_scores"][-1])
    project.write_ensemble("blend", "mean", members=["m", f"m@{quick_row['key']}"])
    with pytest.raises(FoldwiseError, match="quick screen"):
        project.blend()
