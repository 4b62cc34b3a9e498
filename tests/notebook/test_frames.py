"""pandas and Python values go in, and come back in their own types."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError, Workspace
from foldwise.competition.decision_rules import create_default_decision_rule
from foldwise.notebook.frames import convert_to_polars

ROW_COUNT = 60
NUMBERS = pd.Series(range(ROW_COUNT))
DAYS = pd.Series(pd.date_range("2020-01-01", periods=ROW_COUNT))
IS_HIGH = NUMBERS % 2 == 1
IDS_AND_LABELS = {
    "integers": (NUMBERS.astype("int32") + 7, IS_HIGH.astype("int8")),
    "strings": (NUMBERS.map("{:05}".format), IS_HIGH.map({False: "0", True: "1"})),
    "times": (DAYS.dt.tz_localize("Asia/Tokyo"), IS_HIGH),
    "periods": (DAYS.dt.to_period("D"), pd.cut(IS_HIGH * 1.0, 2)),
    "nullable": (NUMBERS.astype("Int64") + 2**60, pd.Series(pd.Categorical(IS_HIGH * 7, [7, 0, 3]))),
}


def create_workspace(root, data, **settings):
    settings = {"target": "y", "metric": "accuracy", "validation": {"scheme": "kfold", "folds": np.int64(2)}} | settings
    workspace = Workspace.init(root, data, **settings)
    workspace.add_recipe("signal", {"use": "select", "columns": np.array(["x"])})
    workspace.add_model("m", "logistic", features="signal", calibrate=None, seed=np.int32(1))
    return workspace


@pytest.mark.parametrize(("ids", "labels"), IDS_AND_LABELS.values(), ids=IDS_AND_LABELS)
def test_results_have_the_dtypes_of_the_frame(tmp_path, ids, labels):
    frame = pd.DataFrame({"id": ids, "x": IS_HIGH + NUMBERS / 1e3, "y": labels}).sample(frac=1, random_state=0)
    train, test = frame[:40], frame[40:]
    workspace = create_workspace(tmp_path, {"train": train, "test": test.drop(columns="y")}, id="id")
    pd.testing.assert_frame_equal(workspace.predict("m", test.drop(columns="y")), test[["id", "y"]])
    pd.testing.assert_index_equal(workspace.oof("m").index, pd.Index(train["id"]))
    pd.testing.assert_index_equal(workspace.test_predictions("m").index, pd.Index(test["id"]))
    pd.testing.assert_series_equal(workspace.folds()["id"], train["id"])


def test_results_without_an_id_have_the_index_of_the_frame(tmp_path):
    frame = pd.DataFrame({"shop": pd.Categorical(NUMBERS % 3), "day": DAYS, "x": IS_HIGH + NUMBERS / 1e3, "y": IS_HIGH})
    train = frame.set_index(["shop", "day"])
    workspace = create_workspace(tmp_path, train)
    pd.testing.assert_index_equal(workspace.oof("m").index, train.index)
    oof = workspace.oof("m").assign(fold=workspace.folds()["fold"])
    workspace.import_("copy", oof[::-1])
    pd.testing.assert_frame_equal(workspace.oof("copy"), workspace.oof("m"))
    dataset = workspace.dataset()
    pd.testing.assert_series_equal(dataset["shop"], frame.set_index(train.index)["shop"][dataset.index])
    for rows in ({"x": np.float32(1), "day": None}, pd.Series({"x": 1}), [{"x": 1}], pl.DataFrame({"x": [1]})):
        assert workspace.predict("m", rows)["y"].tolist() == [True]


def test_results_with_a_composite_id_have_a_multiindex(tmp_path):
    frame = pd.DataFrame({"shop": NUMBERS % 3, "day": DAYS, "x": IS_HIGH + NUMBERS / 1e3, "y": IS_HIGH})
    workspace = create_workspace(tmp_path, frame)
    path = tmp_path / "competition/competition.toml"
    path.write_text('id = ["shop", "day"]\n' + path.read_text())
    pd.testing.assert_index_equal(workspace.oof("m").index, frame.set_index(["shop", "day"]).index)
    pd.testing.assert_frame_equal(workspace.predict("m", frame[5:9]), frame[5:9].drop(columns="x"))


@pytest.mark.parametrize(("id_format", "expected_id"), [("{}", 1300), ("{:06}", "001300")])
def test_results_from_a_csv_file_have_integer_ids_unless_padded(project, id_format, expected_id):
    frame = simulate_table().drop(columns="when")
    project.write_competition(frame.assign(id=frame["id"].map(id_format.format)), metric="accuracy")
    project.write_model("m", "constant")
    predictions = project.predict("m", project.root / "competition/test.csv")
    assert predictions["id"][0] == project.test_predictions("m").index[0] == expected_id
    assert predictions["y"].dtype == np.int64


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
def test_periods_in_a_file_are_read_as_in_a_frame(tmp_path, suffix):
    months = pd.Series(pd.period_range("2000-01", periods=ROW_COUNT, freq="M")).where(NUMBERS != 5)
    frame, path = pd.DataFrame({"x": months, "z": NUMBERS, "y": NUMBERS >= 30}), tmp_path / f"rows.{suffix}"
    workspace = create_workspace(tmp_path / "workspace", frame, metric="auc")
    getattr(frame, f"to_{suffix}")(path)
    expected = workspace.predict("m", frame)["y"]
    assert expected.iloc[0] < 0.5 < expected.iloc[-1]
    pd.testing.assert_series_equal(workspace.predict("m", path)["y"], expected)
    if suffix == "parquet" and hasattr(pl, "Extension"):
        pd.testing.assert_series_equal(workspace.predict("m", pl.read_parquet(path))["y"], expected)


def test_predict_with_padded_column_names_finds_the_columns(tmp_path):
    frame = pd.DataFrame({"x": IS_HIGH + NUMBERS / 1e3, "y": IS_HIGH})
    predictions = create_workspace(tmp_path, frame).predict("m", frame.rename(columns={"x": " X "}))
    assert predictions["y"].tolist() == IS_HIGH.tolist()


@pytest.mark.parametrize(
    ("frequency", "has_sample", "expected_id"),
    [("D", True, "2020-01-01"), ("h", True, "2020-01-01 00:00:00"), ("D", False, "2020-01-01")],
)
def test_submission_spells_timestamp_ids_as_pandas_writes_them(tmp_path, frequency, has_sample, expected_id):
    frame = pd.DataFrame({"id": pd.date_range("2020-01-01", periods=ROW_COUNT, freq=frequency), "x": NUMBERS})
    frames = {"train": frame.assign(y=IS_HIGH)[3:], "test": frame[:3]}
    frames["sample"] = frame[["id"]][:3].assign(y=False) if has_sample else None
    builder = create_workspace(tmp_path, frames, id="id").create_runner().builder
    rule = create_default_decision_rule(builder.competition.metric, builder.competition.target)
    submission = builder.submissions.submission_format.build_submission(np.zeros((3, 1)), rule)
    assert submission["id"][0] == expected_id


def test_convert_to_polars_reads_pandas_dtypes():
    columns = {
        0: pd.Categorical([7, None]),
        ("cut", "x"): pd.cut([1, 3], [0, 2, 4]),
        "month": pd.period_range("2020-01", periods=2, freq="M"),
        "sparse": pd.arrays.SparseArray([0, 2]),
        "nullable": pd.array([1, None], "Int64"),
        "mixed": [1, "a"],
        "decimal": [Decimal("1.5"), None],
        "clock": [datetime.time(1), None],
        "uuid": [uuid.UUID(int=1), None],
        "offset": pd.to_datetime(["2020-01-01 09:00+05:30", None]),
    }
    frame = pd.concat([pd.Series(values) for values in columns.values()], axis=1)
    assert convert_to_polars(frame.set_axis(pd.Index(list(columns), tupleize_cols=False), axis=1)).to_dict(
        as_series=False
    ) == {
        "0": ["7", None],
        "cut_x": ["(0, 2]", "(2, 4]"],
        "month": [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 2, 1)],
        "sparse": [0, 2],
        "nullable": [1, None],
        "mixed": ["1", "a"],
        "decimal": [Decimal("1.5"), None],
        "clock": [datetime.time(1), None],
        "uuid": ["00000000-0000-0000-0000-000000000001", None],
        "offset": [datetime.datetime(2020, 1, 1, 9), None],
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [(pd.DataFrame([[1, 2]], columns=[1, "1"]), "more than one column named '1'"), (np.ones((2, 2)), "not ndarray")],
)
def test_convert_to_polars_with_invalid_rows_raises(rows, message):
    with pytest.raises(FoldwiseError, match=message):
        convert_to_polars(rows)


def test_add_model_with_none_omits_only_a_default(project):
    project.write_competition()
    kind = "sklearn.ensemble.HistGradientBoostingClassifier"
    project.add_model("m", kind, params={"max_depth": None, "learning_rate": np.float32(0.1)})
    assert project.create_builder().catalog.models.read_settings("m")["params"] == {"learning_rate": 0.1}
    with pytest.raises(FoldwiseError, match="max_leaf_nodes=None cannot be written"):
        project.add_model("m", kind, params={"max_leaf_nodes": None})
