"""`init` on simulated files with a column for each period, as in the M4, M5 and Web Traffic competitions."""

from datetime import date, timedelta

import polars as pl
import pytest

from foldwise import Workspace
from foldwise.scaffold.wide.conversion import convert_wide_files

DATES = [str(date(2016, 1, 1) + timedelta(offset)) for offset in range(50)]


def create_wide_table(keys, period_names):
    """Series `i` has the value `100 * i + period`, counting periods from 1."""
    values = {name: [100 * series + period for series in range(3)] for period, name in enumerate(period_names, 1)}
    return pl.DataFrame(keys | values)


def forecast_by_drift(root, tables, **settings):
    (root / "data").mkdir()
    for name, table in tables.items():
        table.write_csv(root / f"data/{name}.csv")
    workspace = Workspace.init(root / "work", root / "data", **settings)
    (root / "work/ensembles/blend.toml").write_text('method = "mean"\nmembers = ["drift"]\n')
    workspace.blend("blend")
    return workspace, pl.read_csv(root / "work/submissions/blend.csv")


def test_numbered_days_take_the_calendar_dates_and_fill_a_wide_sample(tmp_path):
    labels = [f"d_{number}" for number in range(1, 51)]
    stages = {stage: [f"{item}_{stage}" for item in "abc"] for stage in ("validation", "evaluation")}
    sample_ids = stages["validation"] + stages["evaluation"][::-1]
    tables = {
        "sales_train_validation": create_wide_table({"id": stages["validation"], "dept": list("xxy")}, labels[:38]),
        "sales_train_evaluation": create_wide_table({"id": stages["evaluation"], "dept": list("xxy")}, labels[:40]),
        "calendar": pl.DataFrame({"date": DATES, "d": labels, "snap": [0, 1] * 25}),
        "sample_submission": pl.DataFrame({"id": sample_ids, "F1": 0, "F2": 0}),
    }
    workspace, submission = forecast_by_drift(tmp_path, tables, metric="rmsse")
    assert submission["id"].to_list() == sample_ids
    assert submission["F1"].to_list() == pytest.approx([0, 0, 0, 241, 141, 41])
    assert submission["F2"].to_list() == pytest.approx([0, 0, 0, 242, 142, 42])
    assert 'frequency = "day"' in (tmp_path / "work/competition/competition.toml").read_text()
    submission.tail(3).with_columns(pl.col("F1", "F2") + 2).write_csv(tmp_path / "answers.csv")
    assert workspace.score(tmp_path / "work/submissions/blend.csv", tmp_path / "answers.csv") == pytest.approx(2)


def test_series_of_different_lengths_continue_from_their_own_ends(tmp_path):
    train = create_wide_table({"V1": ["a", "b", "c"]}, [f"V{number}" for number in range(2, 32)])
    train = train.with_columns(pl.when(pl.col("V1") == "c").then(f"V{number}") for number in range(22, 32))
    sample = pl.DataFrame({"id": ["a", "b", "c"], "F1": 0, "F2": 0})
    submission = forecast_by_drift(tmp_path, {"train": train, "sample_submission": sample}, metric="mae")[1]
    assert submission["F2"].to_list() == pytest.approx([22, 122, 232])


def test_key_file_maps_pages_and_dates_to_the_ids_of_the_sample(tmp_path):
    pages = ["a_en.org_all", "b_en.org_all", "c_de.org_all"]
    keys = pl.DataFrame({"Page": [f"{page}_{day}" for page in pages for day in DATES[42:44]], "Id": list("uvwxyz")})
    sample = keys.select("Id", Visits=0)
    tables = {"train_1": create_wide_table({"Page": pages}, DATES[:40]), "key_1": keys, "sample_submission_1": sample}
    submission = forecast_by_drift(tmp_path, tables, metric="mae")[1]
    assert submission["Visits"].to_list() == pytest.approx([43, 44, 143, 144, 243, 244])


def test_numbered_features_are_not_converted(tmp_path):
    train = create_wide_table({"id": [1, 2, 3], "y1": 0, "y2": 1}, [f"f{number}" for number in range(20)])
    train.write_csv(tmp_path / "train.csv")
    train.select("id", "y1", "y2").write_csv(tmp_path / "sample_submission.csv")
    assert convert_wide_files(tmp_path, tmp_path / "output", {}) is None
