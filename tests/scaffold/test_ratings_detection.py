"""How `init` recognizes a table of ratings."""

import tomllib

import pandas as pd
import pytest
from helpers import Project
from rating_helpers import ITEM_COUNT, simulate_ratings

from foldwise import Workspace
from foldwise.auto import tasks
from foldwise.auto.portfolio import build_portfolio


@pytest.mark.parametrize(
    ("separator", "has_header"), [(",", True), ("::", False), (" ", False), ("\t", False), ("  ", True)]
)
def test_init_with_ratings_files_detects_roles_and_side_table(tmp_path, separator, has_header):
    frame, data_directory = simulate_ratings(), tmp_path / "data"
    data_directory.mkdir()
    for name, table in {"train": frame[:600], "test": frame[600:].drop(columns="rating")}.items():
        text = table.to_csv(index=False, header=has_header)
        (data_directory / f"{name}.dat").write_text(text.replace(",", separator))
    movies = {"movieId" if has_header else "item": range(ITEM_COUNT), "genres": ["A|B", "C"] * (ITEM_COUNT // 2)}
    pd.DataFrame(movies).to_csv(data_directory / "movies.csv", index=False)

    workspace = Workspace.init(tmp_path / "work", data_directory)

    settings = tomllib.loads((workspace.root / "competition/competition.toml").read_text())
    assert list(settings["columns"].values()) == ["user", "item", "time"]
    assert (settings["target"], settings["metric"], settings["validation"]["scheme"]) == ("rating", "rmse", "kfold")
    assert workspace.features("side")["columns"][0] == 6
    models = build_portfolio(tasks.profile_workspace(tasks.WorkspaceLocation(workspace.root)), True, 1)
    assert max(models, key=lambda model: model.expected_gain).kind == "bayesian_fm"


@pytest.mark.parametrize(
    ("column_names", "expected"),
    [(["customer_age", "product_price"], False), (["age", "height"], False), (["fan_id", "band_id"], True)],
)
def test_init_with_integer_columns_detects_ratings_only_if_named_as_ids(tmp_path, column_names, expected):
    frame = simulate_ratings().drop(columns="timestamp").set_axis([*column_names, "rating"], axis=1)
    project = Project.init(tmp_path / "work", frame, metric="rmse")
    assert project.create_builder().competition.table.has_ratings == expected
