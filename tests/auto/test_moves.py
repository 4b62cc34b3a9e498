"""The options that `auto` adds to models, on simulated tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.moves import MoveSelector
from foldwise.auto.planner import Planner
from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.profile import profile_dataset
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation
from foldwise.auto.variants import bag_model


def create_selector(project):
    builder = project.create_builder()
    builder.build_models([])
    return MoveSelector(builder.catalog, ModelCatalog(builder.catalog))


def get_options(selector, kind):
    return selector.edit_model(PortfolioModel(f"auto_{kind}", kind, ["raw"], 1)).options


def write_many_classes(project, test_row_count):
    rng = np.random.default_rng(0)
    labels = np.arange(120 + test_row_count) % 20
    table = pd.DataFrame(0.9 * rng.normal(size=(20, 25))[labels] + rng.normal(size=(len(labels), 25))).add_prefix("x")
    table = table.assign(id=table.index, y=[f"class{label}" for label in labels])
    return project.write_competition(table, test_row_count, validation={"folds": 2})


@pytest.mark.parametrize(("validation", "expected"), [({"folds": 2}, {"refit": True}), ({"scheme": "holdout"}, {})])
def test_refit_is_added_to_local_learners_only_under_cross_validation(project, validation, expected):
    project.write_competition(validation=validation).write_model("constant", "constant")
    selector = create_selector(project)
    assert get_options(selector, "gaussian_process") == get_options(selector, "boost") == expected
    assert get_options(selector, "logistic") == {}


def test_network_gets_a_refit_only_with_several_seeds(project):
    project.write_competition(validation={"folds": 2}).write_model("constant", "constant")
    selector, network = create_selector(project), PortfolioModel("auto_network", "realmlp", [], 1)
    assert "refit" not in selector.edit_model(network).options
    assert selector.edit_model(bag_model(network)).options["refit"]


def test_gaussian_process_with_few_rows_per_column_gets_no_refit(project):
    project.write_competition(simulate_table(200), validation={"folds": 2}).write_model("constant", "constant")
    assert get_options(create_selector(project), "gaussian_process") == {}


@pytest.mark.parametrize("is_useful", [True, False])
def test_extra_rows_spread_only_if_their_trial_lowers_the_loss(project, is_useful):
    project.write_competition(simulate_table(100), 20, validation={"folds": 2})
    original = simulate_table(2_000, seed=1).drop(columns=["id", "v"])
    project.write_file("competition/original.csv", original if is_useful else original.assign(y=1 - original["y"]))
    project.write_model("with_original", "constant", extra={"file": "original.csv", "flag": ""})
    project.write_model("auto_scout", "logistic", params={"C": 0.02})
    selector = create_selector(project)
    assert not list(selector.propose_moves(0, set()))
    [move] = selector.propose_moves(60, set())
    assert get_options(selector, "logistic") == {}

    project.write_file(f"models/{move.name}.toml", move.settings)
    selector = create_selector(project)
    assert not list(selector.propose_moves(60, set()))
    assert get_options(selector, "logistic") == ({"extra": move.settings["extra"]} if is_useful else {})


@pytest.mark.parametrize(("test_row_count", "expected_count"), [(400, 2), (10, 0)])
def test_pseudo_labels_are_tried_on_one_model_at_first_and_need_test_rows(project, test_row_count, expected_count):
    write_many_classes(project, test_row_count).write_model("auto_best", "linear_discriminant", params={"shrinkage": 1})
    for index in range(4):
        project.write_model(f"auto_weak{index}", "constant", seed=index)
    selector = create_selector(project)
    moves = list(selector.propose_moves(60, set()))
    assert len(moves) == expected_count
    if moves:
        assert (moves[0].name, moves[1].settings["pseudo_labels"]["source"]) == ("auto_best_pseudo", "auto_best")
        assert not list(selector.propose_moves(60, {"auto_best_pseudo"}))
        project.write_file("models/auto_best_pseudo.toml", moves[0].settings)
        assert [move.name for move in create_selector(project).propose_moves(60, {"auto_best_pseudo"})] == [
            moves[1].name
        ]


def test_planner_for_few_rows_per_class_starts_with_a_discriminant_and_fits_no_booster(project):
    builder = write_many_classes(project, 10).create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    workspace = builder, WorkspaceLocation(project.root), ModelCatalog(builder.catalog), AutoState()
    planner = Planner(*workspace, profile, time_limit=60, thread_count=1)
    names = [task.name for task in iter(lambda: planner.select_next_task(60, {}), None)]
    assert names[0].startswith("auto_discriminant")
    assert "auto_extra_trees" in names
    assert not [name for name in names if "boost" in name or name in ("auto_scout", "auto_lightgbm")]
