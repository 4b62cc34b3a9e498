"""Which pretrained models `auto` plans. No test here imports torch or uses the network."""

import importlib.util
import logging
from concurrent.futures import Future
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from fake_hub import FakeHub
from helpers import simulate_table

from foldwise import FoldwiseError
from foldwise.auto import planner_base
from foldwise.auto.forecast_planner import ForecastPlanner
from foldwise.auto.forecast_profile import ForecastProfile
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.pretrained_text import PretrainedTextPortfolio
from foldwise.auto.pretrained_weights import list_pretrained_models, resolve_pretrained_setting
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation, profile_workspace
from foldwise.auto.weights_downloader import WeightsDownloader
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.execution.local_executor import ProcessExecutor
from foldwise.models.learners.chronos import SMALL_MODEL, TINY_MODEL, Chronos

FILE_NAMES = ["config.json", "tokenizer_config.json", "modules.json", "model.safetensors"]
FILE_NAMES += [f"tabicl-{name}-v2-20260212.ckpt" for name in ("classifier", "regressor")]
EXTRA_MODULES = ("torch", "chronos", "tabicl", "transformers", "sentence_transformers")
PRETRAINED_NAMES = {"auto_chronos", "auto_tabicl", "auto_transformer", "auto_linear_embed", "auto_boost_embed"}


class Search:
    """A planner for `project` on two workers, whose downloads end only when the test ends them."""

    def __init__(self, project, monkeypatch, time_limit):
        self.downloads, self.time_limit = [], time_limit
        monkeypatch.setattr(ProcessExecutor, "submit", self._submit_download)
        builder, location = project.create_builder(), WorkspaceLocation(project.root)
        self.model_catalog, self.downloader = ModelCatalog(builder.catalog), WeightsDownloader(project.root)
        profile = profile_workspace(location)
        planner_class = ForecastPlanner if isinstance(profile, ForecastProfile) else Planner
        self.planner = planner_class(builder, location, self.model_catalog, AutoState(), profile, time_limit, 1, 2)
        # Variants would never run out.
        self.planner.max_model_count = 0
        self.planner.add_pretrained_models(self.downloader)

    def start_tasks(self):
        """Return every task that can start now, by name."""
        self.downloader.collect_results()
        return {task.name: task for task in iter(lambda: self.planner.select_next_task(self.time_limit, {}), None)}

    def finish_downloads(self):
        for task, future in self.downloads:
            try:
                future.done() or future.set_result(task.function(None))
            except FoldwiseError as error:
                future.set_exception(error)

    def download_and_start_tasks(self):
        tasks = self.start_tasks()
        self.finish_downloads()
        return tasks | self.start_tasks()

    def _submit_download(self, task, resources):
        self.downloads.append((task, Future()))
        return self.downloads[-1][1]


def simulate_extras(monkeypatch, are_installed):
    def find_simulated_spec(name, *arguments):
        return are_installed if name in EXTRA_MODULES else find_spec(name, *arguments)

    monkeypatch.setattr(importlib.util, "find_spec", find_simulated_spec)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    simulate_extras(monkeypatch, True)
    monkeypatch.setattr(planner_base, "list_visible_gpus", list)
    hub = FakeHub(monkeypatch, tmp_path / "hub")
    hub.publish_commit(dict.fromkeys(FILE_NAMES, "{}"))
    return hub


def write_forecast(project, item_count=4):
    simulator = PanelSimulator(item_count=item_count, period_count=400, horizon=7)
    project.write_file("competition/competition.toml", simulator.write_files(project.root / "competition"))
    return project


def write_texts(project, has_pair, **settings):
    rng = np.random.default_rng(0)
    first, second = rng.choice([f"word{index}" for index in range(300)], (2, 400, 8))
    y = np.arange(400) % 2
    second[y == 1, :5] = first[y == 1, :5]
    frame = pd.DataFrame({"id": range(400), "first": map(" ".join, first), "second": map(" ".join, second), "y": y})
    frame = frame if has_pair else frame.drop(columns="second")
    return project.write_competition(frame, 50, columns=dict.fromkeys(frame.columns[1:-1], "text"), **settings)


def get_settings(task):
    return task.function.args[2]


def test_planner_announces_download_and_starts_other_models_until_it_ends(project, monkeypatch, hub, caplog):
    search = Search(write_forecast(project), monkeypatch, 60)
    with caplog.at_level(logging.INFO, "foldwise"):
        names = list(search.start_tasks())
    assert f"Downloading {SMALL_MODEL}" in caplog.text and not hub.requests
    assert "auto_boost" in names and "auto_chronos" not in names
    assert search.planner.is_waiting_for_download
    search.finish_downloads()
    assert get_settings(search.start_tasks()["auto_chronos"])["params"]["model"] == SMALL_MODEL
    assert len(search.downloads) == 1 and not search.planner.is_waiting_for_download


def test_planner_starts_chronos_after_every_other_model(project, monkeypatch):
    Chronos().fetch_weights("regression")
    assert list(Search(write_forecast(project), monkeypatch, 60).start_tasks())[-1] == "auto_chronos"


@pytest.mark.parametrize("has_tiny_model", [False, True])
def test_planner_offline_tries_one_download_and_then_only_cached_weights(project, monkeypatch, hub, has_tiny_model):
    if has_tiny_model:
        Chronos(model=TINY_MODEL).fetch_weights("regression")
    hub.is_online = False
    search = Search(write_forecast(project), monkeypatch, 60)
    assert ("auto_chronos" in search.download_and_start_tasks()) == has_tiny_model
    assert len(search.downloads) == 1 and not search.planner.is_waiting_for_download
    assert search.downloader.list_unavailable_names() == [SMALL_MODEL]


@pytest.mark.parametrize(("time_limit", "expected"), [(10, None), (60, TINY_MODEL), (600, SMALL_MODEL)])
def test_planner_chooses_largest_chronos_that_fits_and_downloads_no_other(project, monkeypatch, time_limit, expected):
    search = Search(write_forecast(project, item_count=200), monkeypatch, time_limit)
    task = search.download_and_start_tasks().get("auto_chronos")
    assert (task and get_settings(task)["params"]["model"]) == expected
    assert len(search.downloads) == bool(expected)
    assert task.estimated_seconds <= time_limit / 2 if task else "auto_chronos" in search.planner.list_skipped_models()


def test_planner_without_extras_plans_no_pretrained_model(project, monkeypatch):
    simulate_extras(monkeypatch, False)
    search = Search(write_texts(project, has_pair=True), monkeypatch, 600)
    assert not PRETRAINED_NAMES & search.start_tasks().keys() and not search.downloads


def test_planner_for_table_gives_tabicl_more_members_with_more_time(project, monkeypatch):
    project.write_competition(simulate_table(800))
    tasks = [Search(project, monkeypatch, limit).download_and_start_tasks()["auto_tabicl"] for limit in (60, 600)]
    short, long = (get_settings(task)["params"]["members"] for task in tasks)
    assert short < long == 8


def test_planner_with_gpu_asks_a_worker_and_then_plans_for_it(project, monkeypatch):
    monkeypatch.setattr(planner_base, "list_visible_gpus", lambda: ["a GPU"])
    search = Search(project.write_competition(simulate_table(5_000)), monkeypatch, 60)
    search.start_tasks()["the GPU check"].on_result(("torch",))
    task = search.download_and_start_tasks()["auto_tabicl"]
    assert task.uses_gpu and get_settings(task)["params"] == {"members": 8, "device": "gpu"}


@pytest.mark.parametrize(("has_pair", "first_name"), [(False, "auto_linear_embed"), (True, "auto_boost_embed")])
def test_planner_for_text_embeds_once_and_runs_one_pretrained_model_at_a_time(
    project, monkeypatch, has_pair, first_name
):
    search = Search(write_texts(project, has_pair), monkeypatch, 600)
    tasks = search.download_and_start_tasks()
    assert PRETRAINED_NAMES & tasks.keys() == {first_name} and len(search.downloads) == 1 + has_pair
    search.planner.mark_finished(tasks[first_name])
    assert list(search.start_tasks()) == ["auto_transformer"]


@pytest.mark.parametrize(("metric", "expected"), [("logloss", 3), ("rmse", 6)])
def test_transformer_on_few_rows_gets_extra_epochs_only_for_regression(project, metric, expected):
    competition = write_texts(project, has_pair=False, metric=metric).create_builder().competition
    portfolio = PretrainedTextPortfolio(profile_workspace(WorkspaceLocation(project.root)), competition)
    assert portfolio.build_transformer_models("cpu")[0].versions[0].params["epochs"] == expected


def test_planner_downloads_weights_of_users_model_before_it_starts(project, monkeypatch):
    write_forecast(project).write_model("own", "chronos", params={"model": "owner/name"})
    search = Search(project, monkeypatch, 10)
    assert "own" not in search.start_tasks()
    search.finish_downloads()
    assert "own" in search.start_tasks()


def test_planner_starts_users_model_whose_weights_are_in_the_workspace(project, monkeypatch):
    write_texts(project, has_pair=False).write_model("own", "transformer", params={"folder": "encoder"})
    for name in FILE_NAMES:
        project.write_file(f"competition/encoder/{name}", "{}")
    assert Search(project, monkeypatch, 600).start_tasks()["own"].estimated_seconds > 0


def test_list_pretrained_models_includes_those_that_read_one(project):
    write_texts(project, has_pair=False).write_recipe("vectors", {"use": "embed"})
    project.write_recipe("words", {"use": "tfidf"})
    for name, kind, settings in [
        ("embedded", "logistic", {"features": "vectors"}),
        ("plain", "logistic", {"features": "words"}),
        ("residual", "boost", {"features": "words", "offset": "tuned"}),
        ("table", "tabpfn.TabPFNClassifier", {}),
        ("tuned", "transformer", {}),
    ]:
        project.write_model(name, kind, **settings)
    assert list_pretrained_models(project.create_builder().catalog) == ["embedded", "residual", "table", "tuned"]


def test_resolve_pretrained_setting_prefers_argument_to_environment(monkeypatch):
    assert [resolve_pretrained_setting(value) for value in (None, True)] == [False, True]
    monkeypatch.delenv("FOLDWISE_PRETRAINED")
    assert [resolve_pretrained_setting(value) for value in (None, False)] == [True, False]
    monkeypatch.setenv("FOLDWISE_PRETRAINED", "no")
    with pytest.raises(FoldwiseError, match="FOLDWISE_PRETRAINED='no' must be 0 or 1"):
        resolve_pretrained_setting(None)
