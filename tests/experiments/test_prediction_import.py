import numpy as np
import pandas as pd
import pytest
from experiment_helpers import create_external_predictions
from helpers import simulate_table
from typer.testing import CliRunner

from foldwise import FoldwiseError
from foldwise.cli import app


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda oof: oof[1:], "ids '1299', which the OOF table lacks"),
        (lambda oof: oof.assign(fold=np.arange(300) % 5), "made on other folds"),
        (lambda oof: oof.drop(columns="fold"), "no column 'fold'"),
        (lambda oof: oof.drop(columns="mid"), "no column for 'mid'"),
        (lambda oof: oof.rename(columns={"low": "top", "top": "low"}), "classes in the wrong order"),
        (lambda oof: oof.assign(low=oof["low"] - 1), "outside 0 to 1"),
        (lambda oof: oof.assign(low=np.nan), "not a finite number"),
    ],
)
def test_import_with_invalid_predictions_raises_and_writes_no_model(project, corrupt_table, message):
    oof, test = create_external_predictions(project)
    with pytest.raises(FoldwiseError, match=message):
        project.import_("notebook", corrupt_table(oof), test)
    assert not project.list_entries("models")


def test_imported_model_after_folds_change_raises(project):
    project.import_("notebook", *create_external_predictions(project))
    settings = (project.root / "competition/competition.toml").read_text()
    project.write_file("competition/competition.toml", settings + "[validation]\nseed = 1\n")
    with pytest.raises(FoldwiseError, match="made for other folds"):
        project.model()


@pytest.mark.parametrize("validation", [{"repeats": 2}, {"scheme": "time", "column": "when"}])
def test_exported_folds_with_repeats_or_time_scheme_round_trip(project, validation):
    project.write_competition(test_row_count=0, validation=validation)
    path = project.root / "folds.csv"
    assert CliRunner().invoke(app, ["-C", str(project.root), "folds", "-o", str(path)]).exit_code == 0
    oof = pd.read_csv(path).merge(simulate_table()[["id", "y"]])
    assert project.import_("oracle", oof.assign(y=0.25 + oof["y"] / 2))["score"][0] == pytest.approx(-np.log(0.75))


def test_ordinal_predictions_round_trip_on_label_scale(project):
    frame = simulate_table().assign(y=np.array([3, 4, 8])[np.arange(400) % 3])
    predictions = frame["y"] + np.linspace(-0.4, 0.4, 400)
    project.write_competition(frame, 0, metric="qwk")
    assert project.import_("oracle", project.folds().assign(y=predictions))["score"][0] == 1
    np.testing.assert_allclose(project.oof("oracle")["y"], predictions)


def test_import_with_composite_id_matches_whole_key(project):
    frame = simulate_table().assign(store=np.arange(400) // 20, item=np.arange(400) % 20)
    project.write_competition(frame, id=["store", "item"], target="v", metric="rmse")
    oof = project.folds().assign(v=frame["v"][:300])
    assert project.import_("oracle", oof[::-1], frame[["item", "store", "v"]][:299:-1])["score"][0] == 0
    assert project.test_predictions("oracle")["v"].tolist() == frame["v"][300:].tolist()
    with pytest.raises(FoldwiseError, match=r"another scale.*logarithms"):
        project.import_("logged", oof, frame[["item", "store"]][300:].assign(v=np.log1p(frame["v"])))
