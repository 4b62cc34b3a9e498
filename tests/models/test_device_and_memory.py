"""The GPU and memory requirements of learners."""

from dataclasses import replace

import pytest
from helpers import simulate_table
from learner_params import KINDS_WITHOUT_WEIGHTS

from foldwise import FoldwiseError
from foldwise.auto.portfolio import build_portfolio
from foldwise.auto.profile import profile_dataset
from foldwise.auto.variants import sample_variant
from foldwise.models.fit_inputs import estimate_resources
from foldwise.models.learners import LEARNERS, catboost
from foldwise.utils import gpu

GPU_KINDS = [kind for kind in KINDS_WITHOUT_WEIGHTS if "device" in LEARNERS[kind].model_fields]


def test_estimate_resources_with_ten_times_the_rows_needs_ten_times_the_memory(project):
    def estimate_memory(row_count):
        project.write_competition(simulate_table(row_count)).write_model("m", "lightgbm")
        builder = project.create_builder()
        model = builder.catalog.models.get_model("m")
        return estimate_resources(model, builder.competition, builder.datasets).memory_bytes

    assert estimate_memory(10_100) == pytest.approx(10 * estimate_memory(1_100), rel=0.05)


@pytest.mark.parametrize("kind", GPU_KINDS)
def test_model_with_gpu_device_uses_gpu_or_names_library(project, kind):
    library = pytest.importorskip(LEARNERS[kind].libraries[0]).__name__
    project.write_competition().write_model("m", kind, params={"device": "gpu", "rounds": 60})
    if gpu._DEVICE_DETECTORS[library][0]():
        assert project.model()["score"][0] < 0.55
    else:
        with pytest.raises(FoldwiseError, match=f'models/m.toml: device: "gpu" .* {library} finds none'):
            project.model()


def test_model_with_device_outside_params_suggests_params(project):
    project.write_competition().write_model("m", "lightgbm", device="gpu")
    with pytest.raises(FoldwiseError, match=r"device: .* under \[params\]"):
        project.model()


def test_catboost_on_gpu_stops_early_without_callback(project, monkeypatch):
    monkeypatch.setattr(catboost.CatBoost, "check_device", lambda _: None)
    monkeypatch.setattr(catboost, "get_gpu_device_name", lambda _: "CPU")
    project.write_competition()
    for device in ("cpu", "gpu"):
        project.write_model(device, "catboost", params={"device": device, "learning_rate": 0.3, "patience": 20})
    assert project.read_run_record("gpu")["score"] == pytest.approx(project.read_run_record("cpu")["score"], abs=1e-6)


def test_build_portfolio_with_gpu_libraries_adds_gpu_models(project):
    builder = project.write_competition().create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)

    def get_gpu_entries(libraries):
        entries = build_portfolio(replace(profile, gpu_libraries=libraries), False, 1)
        return {entry.kind: entry for entry in entries if entry.params.get("device") == "gpu"}

    assert get_gpu_entries(()) == {}
    entries = get_gpu_entries(("catboost", "xgboost", "torch"))
    assert list(entries) == ["catboost", "xgboost", "torch_mlp"]
    assert "rsm" not in sample_variant(entries["catboost"], 1, 50_000).params
