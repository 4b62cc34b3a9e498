import pandas as pd
import polars as pl
import pytest
from helpers import simulate_table
from prediction_helpers import write_logistic_project

from foldwise import FoldwiseError


def test_predict_in_small_batches_matches_single_batch(project, monkeypatch):
    test = pl.read_csv(write_logistic_project(project).root / "competition/test.csv").drop("id")
    expected = project.predict("m", test)
    monkeypatch.setattr("foldwise.prediction.predictor._MAX_BATCH_ROWS", 10)
    monkeypatch.setattr("foldwise.prediction.sources._BATCH_SIZE", 7)
    pd.testing.assert_frame_equal(project.predict("m", test), expected, atol=1e-6)
    assert expected["id"].tolist() == list(range(60))


def test_predict_with_missing_column_or_invalid_cell_raises_with_its_name(project):
    test = pd.read_csv(write_logistic_project(project).root / "competition/test.csv")
    with pytest.raises(FoldwiseError, match="lacks the columns 'x', 'colour'"):
        project.predict("m", test.drop(columns=["x", "colour"]))
    with pytest.raises(FoldwiseError, match="'tall' in the column 'x' is not a number"):
        project.predict("m", test.assign(x="tall"))


def test_predict_with_key_that_joined_file_lacks_gives_missing_values(project):
    test = pd.read_csv(write_logistic_project(project).root / "competition/test.csv")
    project.write_file("competition/shades.csv", "colour,depth\nred,2\nblue,3\n")
    project.write_recipe("joined", {"use": "join", "file": "shades.csv", "on": "colour"})
    project.write_model("joined", "logistic", features="joined")
    assert project.predict("joined", test.assign(colour="mauve"))["y"].between(0, 1).all()


def test_predict_with_decomposed_accents_and_iso_dates_is_unchanged(project):
    frame = simulate_table(200)
    project.write_competition(frame.assign(colour=frame["colour"].replace("red", "doré")), 30)
    project.write_model("m", "logistic")
    test_path = project.root / "competition/test.csv"
    variant_text = test_path.read_text("utf-8").replace("é", "e\u0301").replace(" ", "T")
    variant_path = project.write_file("variant.csv", variant_text)
    pd.testing.assert_frame_equal(project.predict("m", variant_path), project.predict("m", test_path))
