import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from counting_proxy import CountingProxy
from dask_cluster import DaskCluster
from fake_gpus import create_gpu_function, write_fake_driver
from helpers import Project, simulate_table
from process_helpers import kill_process_tree, wait_until

import foldwise
from foldwise import FoldwiseError, Workspace
from foldwise.execution import dask_client, dask_executor
from foldwise.execution.executor import ResourceRequest, Task
from foldwise.storage.store import Store
from foldwise.utils.system_resources import get_cpu_count

pytest.importorskip("distributed")

# Each fit creates a marker file. From fit number `block_from` on, it then waits while the file `block` exists.
INSTRUMENTED_LEARNER = """
import os, pathlib, time
from sklearn.linear_model import LogisticRegression
from shared.settings import STRENGTH

class Instrumented:
    def __init__(self, markers, block_from=0, failure=""):
        self.markers, self.block_from, self.failure = pathlib.Path(markers), block_from, failure

    def fit(self, x, y):
        print("fitted by", __file__)
        number = len(list(self.markers.glob("fit*")))
        (self.markers / f"fit-{time.time_ns()}-{os.getpid()}").touch()
        while number >= self.block_from and (self.markers / "block").exists():
            time.sleep(0.02)
        if self.failure == "crash":
            os._exit(1)
        if self.failure:
            raise ValueError("expected failure")
        self.model = LogisticRegression(C=STRENGTH).fit(x, y)

    def predict_proba(self, x):
        return self.model.predict_proba(x)
"""
STEPS = """
import polars as pl
from shared.settings import STRENGTH

def scale_column(frame: pl.DataFrame):
    print("scaled by", __file__)
    return frame.select(scaled=pl.col("x") * STRENGTH)
"""
FILE_READING_STEP = """
import pathlib
import polars as pl

def shift_column(frame: pl.DataFrame):
    path = pathlib.Path(__file__).with_name("".join(["off", "set"]))
    try:
        offset = float(path.read_text())
    except FileNotFoundError:
        offset = 0.0
    return frame.select(shifted=(pl.col("x") + offset).abs())
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture
def markers(tmp_path):
    (tmp_path / "markers").mkdir()
    return tmp_path / "markers"


def write_instrumented_model(project, markers, **params):
    project.write_competition(simulate_table(1500))
    project.write_file("models/custom.py", INSTRUMENTED_LEARNER)
    project.write_file("shared/settings.py", "STRENGTH = 0.5")
    project.write_model("custom", "custom.py:Instrumented", params={"markers": str(markers), **params})
    return project


def copy_project(project):
    return Project(shutil.copytree(project.root, project.root.with_name("copy")))


def list_fit_markers(markers):
    return sorted(markers.glob("fit*"))


def get_latest_fit_process(markers):
    return psutil.Process(int(list_fit_markers(markers)[-1].name.rpartition("-")[2]))


def start_command(project, *arguments):
    command = [sys.executable, "-m", "foldwise", "-C", project.root, *arguments]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def list_cluster_keys(cluster):
    return [key for key in cluster.client.who_has() if key.startswith("foldwise")]


def collect_garbage_and_list_keys(cluster):
    gc.collect()
    return list_cluster_keys(cluster)


def test_blend_on_cluster_matches_local_submission_and_predictions(cluster, project, markers, capsys):
    write_instrumented_model(project, markers).write_file("features/steps.py", STEPS)
    project.write_recipe("encoded", {"use": "steps.py:scale_column"}, {"use": "target_encode", "columns": "colour"})
    project.write_model("trees", "lightgbm", features="encoded", params={"rounds": 30})
    project.write_ensemble("blend", "stack", kind="lightgbm", params={"rounds": 3}, members="*", nested=False)
    local, remote = copy_project(project), Workspace(project.root, cluster=cluster.client)
    remote.model()
    log = capsys.readouterr().err
    assert f"scaled by {cluster.directory}" in log
    assert "ran on this machine" not in log
    stdout = (project.create_builder().require_run("custom").directory / "printout.txt").read_text()
    assert stdout.count(f"fitted by {cluster.directory}") == 5
    # One step runs once, and the other for each fold. Each fold also has an early-stopping fit and two final fits.
    assert remote._cluster.transfer_stats.task_count == 1 + 4 * 5
    remote.blend()
    assert remote._cluster.transfer_stats.task_count >= 1 + 5 * 5
    del remote
    wait_until(lambda: collect_garbage_and_list_keys(cluster) == [])
    wait_until(lambda: not list(cluster.directory.rglob("foldwise-blobs/*")))
    assert project.board()[["name", "score"]].equals(local.blend()[["name", "score"]])
    assert project.read_submission("blend").equals(local.read_submission("blend"))
    rows = simulate_table(20, seed=4)
    assert project.predict("blend", rows).equals(local.predict("blend", rows))
    assert not any(os.fsencode(cluster.directory) in path.read_bytes() for path in project.root.rglob("*.model"))


def test_step_that_reads_a_file_runs_on_the_client(cluster, project, capsys):
    project.write_competition().write_recipe("shifted", {"use": "steps.py:shift_column"})
    project.write_file("features/steps.py", FILE_READING_STEP)
    project.write_file("features/offset", "100")
    Workspace(project.root, cluster=cluster.client).features()
    assert "could not run on the cluster: it reads 'offset'" in capsys.readouterr().err
    assert project.dataset("shifted")["shifted"].min() > 90


def test_clients_send_each_dataset_once_and_receive_only_final_fits(cluster, project):
    values = np.random.default_rng(0).normal(size=(3000, 150)).round(3)
    frame = pd.DataFrame(values).add_prefix("x").assign(id=range(3000), y=(values[:, 0] > values[:, 1]).astype(int))
    project.write_competition(frame, validation={"folds": 2})
    for seed in range(2):
        project.write_model(f"m{seed}", "lightgbm", seed=seed, params={"rounds": 3})
    project.write_model("third", "lightgbm", params={"rounds": 2})
    with CountingProxy(cluster.address) as proxy:
        first, second = (Workspace(project.root, cluster=proxy.address) for _ in range(2))
        first.model("m0", "m1")
        second.model("third")
        for workspace in (first, second):
            workspace._cluster.client.close()
    dataset_bytes = sum(path.stat().st_size for path in project.root.glob(".cache/tables/*/*.data"))
    assert 0.9 * dataset_bytes < proxy.sent_bytes < 1.5 * dataset_bytes
    # Early-stopping fits are as large as the final ones.
    model_bytes = sum(path.stat().st_size for path in project.root.rglob("*.model"))
    received_bytes = sum(workspace._cluster.transfer_stats.response_bytes for workspace in (first, second))
    assert model_bytes < received_bytes < 1.9 * model_bytes
    assert proxy.received_bytes < 0.5 * dataset_bytes


def test_concurrent_tasks_with_the_same_input_run_on_different_workers(cluster, tmp_path):
    executor = dask_executor.DaskExecutor(dask_client.DaskConnection(cluster.client), Store(tmp_path))
    values = np.arange(10_000)
    task = Task(lambda _: (os.getppid(), values.sum()))
    futures = [executor.submit(task, ResourceRequest()) for _ in range(2)]
    worker_pids, sums = zip(*(future.result() for future in futures), strict=True)
    assert len(set(worker_pids)) == 2
    assert set(sums) == {values.sum()}
    assert executor._connection.transfer_stats.blob_bytes == values.nbytes


@pytest.mark.slow
def test_tune_and_search_on_cluster_match_local_results(cluster, project):
    frame = simulate_table(4000)
    frame = frame.assign(a="a" + (frame.id % 5).astype(str), b="b" + (frame.id % 7).astype(str))
    project.write_competition(frame.assign(y=(frame.id % 5 + frame.id % 7) % 2))
    project.write_model("online", "ftrl", params={"passes": 3})
    project.write_model("trees", "lightgbm", params={"rounds": 20})
    local, remote = copy_project(project), Workspace(project.root, cluster=cluster.address)
    assert remote.tune("trees", 14)["key"].equals(local.tune("trees", 14)["key"])
    tune_task_count = remote._cluster.transfer_stats.task_count
    assert tune_task_count >= 4 * 5
    crosses = remote.search("raw", "online")
    assert "a & b" in list(crosses["adds"])
    assert crosses.equals(local.search("raw", "online"))
    assert remote._cluster.transfer_stats.task_count > tune_task_count


@pytest.mark.slow
def test_auto_on_cluster_is_reproduced_locally(cluster, project):
    project.write_competition(simulate_table(600, seed=2))
    with start_command(project, "auto", "--time", "300", "--cluster", cluster.address) as auto:
        wait_until(lambda: len(list(project.root.glob("models/*.toml"))) > 2 or auto.poll() is not None, 200)
        assert list_cluster_keys(cluster)
        auto.send_signal(signal.SIGINT)
        assert "interrupted" in auto.stdout.read(), auto.stderr.read()
    local = copy_project(project)
    shutil.rmtree(local.root / "runs")
    assert local.read_submission("auto").equals(pd.read_csv(project.root / "submissions/auto.csv", dtype=str))


@pytest.mark.slow
def test_model_after_lost_worker_repeats_only_its_running_fit(cluster, project, markers):
    expected = copy_project(write_instrumented_model(project, markers, block_from=7)).model()["score"]
    (markers / "block").touch()
    with start_command(project, "model", "--cluster", cluster.address) as command:
        wait_until(lambda: len(list_fit_markers(markers)) >= 5 + 3)
        fit_process = get_latest_fit_process(markers)
        kill_process_tree(next(worker for worker in cluster.processes if worker in fit_process.parents()))
        (markers / "block").unlink()
        assert command.wait() == 0, command.stderr.read()
    cluster.add_workers(1)
    assert project.board()["score"].equals(expected)
    assert len(list_fit_markers(markers)) == 5 + 6


@pytest.mark.slow
def test_model_after_killed_client_stops_fits_and_resumes(cluster, project, markers):
    write_instrumented_model(project, markers, block_from=2)
    (markers / "block").touch()
    with start_command(project, "model", "--cluster", cluster.address) as command:
        wait_until(lambda: len(list_fit_markers(markers)) >= 4)
        finished_count = len(wait_until(lambda: list(project.root.glob("runs/results/*/fits/*.npz"))))
        fit_process = get_latest_fit_process(markers)
        command.kill()
    wait_until(lambda: not fit_process.is_running())
    (markers / "block").unlink()
    started_count = len(list_fit_markers(markers))
    assert len(Workspace(project.root, cluster=cluster.client).model()) == 1
    assert len(list_fit_markers(markers)) - started_count <= 5 - finished_count


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise", r"ValueError: expected failure \(models/custom.py, line 19\)"), ("crash", "process died")],
)
@pytest.mark.slow
def test_model_with_failing_fit_reports_it_and_keeps_workers(cluster, project, markers, failure, message):
    workers = cluster.client.nthreads()
    write_instrumented_model(project, markers, failure=failure).write_model("healthy", "logistic")
    with pytest.raises(FoldwiseError, match=message):
        Workspace(project.root, cluster=cluster.client).model()
    assert list(project.board()["name"]) == ["healthy"]
    assert cluster.client.nthreads() == workers


def test_gpu_model_without_gpu_worker_fails(cluster, project):
    project.write_competition().write_model("m", "catboost", params={"device": "gpu"})
    with pytest.raises(FoldwiseError, match="no worker has a GPU"):
        Workspace(project.root, cluster=cluster.client).model()


@pytest.mark.slow
@pytest.mark.skipif(get_cpu_count() < 2, reason="each task also reserves a core")
def test_worker_with_two_gpus_gives_each_task_its_own(cluster, tmp_path):
    search_path, uuids = write_fake_driver(tmp_path, 2)
    (worker,) = cluster.add_workers(1, "--nthreads=2", "--resources=GPU=2", PATH=search_path)
    try:
        executor = dask_executor.DaskExecutor(dask_client.DaskConnection(cluster.client), Store(tmp_path))
        task = Task(create_gpu_function(tmp_path, 2))
        futures = [executor.submit(task, ResourceRequest(uses_gpu=True)) for _ in range(4)]
        assert {future.result() for future in futures} == set(uuids)
    finally:
        kill_process_tree(worker)
        wait_until(lambda: len(cluster.client.nthreads()) == 2)


@pytest.mark.slow
def test_task_after_lost_worker_gets_its_blobs_again_but_not_its_intermediate_files(cluster, tmp_path):
    executor = dask_executor.DaskExecutor(dask_client.DaskConnection(cluster.client), Store(tmp_path))
    values = np.arange(10_000)

    def write_probe(context):
        (context.working_directory / "probe").write_text("fitted")

    def read_probe(context):
        return (context.working_directory / "probe").exists(), values.sum()

    def run_task(function, **files):
        return executor.submit(Task(function, tmp_path, **files), ResourceRequest()).result()

    run_task(write_probe, intermediate_files=("probe",))
    assert run_task(read_probe, input_files=("probe",)) == (True, values.sum())
    assert not (tmp_path / "probe").exists()
    cluster.replace_workers()
    assert run_task(read_probe, input_files=("probe",)) == (False, values.sum())
    assert executor._connection.transfer_stats.blob_bytes == 2 * values.nbytes


@pytest.mark.parametrize("is_listening", [False, True])
def test_connection_to_unreachable_scheduler_fails(project, monkeypatch, is_listening):
    monkeypatch.setattr(dask_client, "CONNECT_TIMEOUT_SECONDS", 1)
    project.write_competition().write_model("m", "logistic")
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        if is_listening:
            unresponsive_socket.listen()
        with pytest.raises(FoldwiseError, match=r"Could not reach a Dask scheduler at 127\.0\.0\.1"):
            Workspace(project.root, cluster=address).model()


@pytest.mark.slow
def test_model_on_unusable_cluster_reports_cause(tmp_path, project, markers, monkeypatch):
    monkeypatch.setattr(dask_client, "WORKER_WAIT_TIMEOUT_SECONDS", 0.5)
    write_instrumented_model(project, markers).write_model("trees", "lightgbm")
    changed = shutil.copytree(Path(foldwise.__file__).parent, tmp_path / "changed/foldwise")
    (changed / "errors.py").write_text((changed / "errors.py").read_text() + "\nNEW = 1\n")
    (tmp_path / "older/lightgbm-3.0.dist-info").mkdir(parents=True)
    (tmp_path / "older/lightgbm-3.0.dist-info/METADATA").write_text("Name: lightgbm\nVersion: 3.0\n")
    with DaskCluster(tmp_path / "cluster") as cluster:
        workspace = Workspace(project.root, cluster=cluster.address)
        with pytest.raises(FoldwiseError, match="No worker joined"):
            workspace.model()
        (worker,) = cluster.add_workers(1, PYTHONPATH=str(changed.parent))
        with pytest.raises(FoldwiseError, match=r"The worker tcp://\S+ has foldwise .* where this machine has"):
            workspace.model()
        kill_process_tree(worker)
        wait_until(lambda: not cluster.client.nthreads())
        cluster.add_workers(1, PYTHONPATH=str(tmp_path / "older"))
        with pytest.raises(FoldwiseError, match=r"has lightgbm 3\.0 where this machine has 4"):
            workspace.model("trees")
        (markers / "block").touch()
        with start_command(project, "model", "custom", "--cluster", cluster.address) as command:
            wait_until(lambda: list_fit_markers(markers))
            kill_process_tree(cluster.scheduler)
            assert command.wait() == 1
            message = command.stderr.read()
        assert "connection to the scheduler was lost" in message
        assert "Traceback" not in message
