from pathlib import Path

import pytest
from fake_gpus import create_gpu_function, write_fake_driver

from foldwise.execution.executor import ResourceRequest, Task
from foldwise.execution.local_executor import LocalExecutor
from foldwise.models.fit_inputs import estimate_resources
from foldwise.utils import gpu


@pytest.fixture
def gpu_uuids(tmp_path, monkeypatch):
    search_path, uuids = write_fake_driver(tmp_path, 3)
    monkeypatch.setenv("PATH", search_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "_query_gpu_uuids", gpu._query_gpu_uuids.__wrapped__)
    return uuids


def test_list_visible_gpus_without_setting_returns_all(gpu_uuids):
    assert [device.identifier for device in gpu.list_visible_gpus()] == gpu_uuids


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", []), ("-1", []), ("2, 0", ["2", "0"]), ("0,3,1", ["0"]), ("1,1", ["1"]), ("MIG-a,MIG-b", ["MIG-a", "MIG-b"])],
)
def test_list_visible_gpus_respects_cuda_visible_devices(gpu_uuids, monkeypatch, setting, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert [device.identifier for device in gpu.list_visible_gpus()] == expected


def test_submit_on_two_executors_gives_each_task_its_own_visible_gpu(gpu_uuids, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    task, resources = Task(create_gpu_function(tmp_path, 2)), ResourceRequest(uses_gpu=True, concurrency=2)
    executors = [LocalExecutor(Path()), LocalExecutor(Path())]
    futures = [executor.submit(task, resources) for executor in executors for _ in range(3)]
    assert {future.result() for future in futures} == {"0", "2"}


def test_get_slot_count_of_gpu_task_is_limited_by_gpus_and_memory(gpu_uuids):
    executor = LocalExecutor(Path())
    assert executor.get_slot_count(ResourceRequest(uses_gpu=True)) == 3
    assert executor.get_slot_count(ResourceRequest(1e15, uses_gpu=True)) == 1


@pytest.mark.parametrize(
    ("kind", "params", "expected"),
    [
        ("catboost", {"device": "gpu"}, 3),
        ("catboost", {"device": "gpu", "devices": "0:2"}, 1),
        ("xgboost.XGBClassifier", {"device": "cuda"}, 3),
        ("xgboost.XGBClassifier", {"device": "cuda:1"}, 1),
    ],
)
def test_get_slot_count_is_one_for_model_that_names_its_gpus(gpu_uuids, project, kind, params, expected):
    pytest.importorskip(kind.partition(".")[0])
    project.write_competition().write_model("m", kind, params=params)
    builder = project.create_builder()
    resources = estimate_resources(builder.catalog.models.get_model("m"), builder.competition, builder.datasets)
    assert builder.executor.get_slot_count(resources) == expected
