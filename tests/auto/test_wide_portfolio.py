import numpy as np
import pandas as pd
import pytest

from foldwise.auto import wide_portfolio
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.profile import profile_dataset
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation
from foldwise.models.runs import Run


@pytest.mark.parametrize(("metric", "min_score"), [("auc", 0.85), ("r2", 0.4)])
def test_planner_on_wide_table_finds_a_sparse_signal_by_selection(project, monkeypatch, metric, min_score):
    monkeypatch.setattr(wide_portfolio, "_MIN_COLUMN_COUNT", 100)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 600)).round(3)).add_prefix("x")
    score = frame["x5"] + frame["x300"]
    frame = frame.assign(y=(score > 0).astype(int) if metric == "auc" else score)
    builder = project.write_competition(frame, 0, id=None, metric=metric, validation={"folds": 3}).create_builder()
    profile, model_catalog = profile_dataset(builder.competition, builder.datasets), ModelCatalog(builder.catalog)
    planner = Planner(builder, WorkspaceLocation(project.root), model_catalog, AutoState(), profile, 60, 1)
    tasks = {task.name: task for task in iter(lambda: planner.select_next_task(60, {}), None)}
    assert next(iter(tasks)) == "auto_linear" and "auto_boost_top_50" in tasks and "auto_scout" not in tasks
    scores = {
        name: Run.find_by_key(builder.competition.store, tasks[name].function().run_key).score
        for name in ("auto_linear", "auto_linear_top_15")
    }
    assert scores["auto_linear_top_15"] > min_score > scores["auto_linear"]
