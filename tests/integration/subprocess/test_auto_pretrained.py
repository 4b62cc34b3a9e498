"""`auto` with the `chronos` extra. A tiny model in a temporary cache, or a loopback socket, stands in for the Hub."""

import importlib.util
import itertools
import signal
import socket
import subprocess
import sys
import time
import tomllib

import pytest
from helpers import run_cli
from tiny_checkpoints import write_tiny_chronos

from foldwise.competition.forecast.simulate import PanelSimulator

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("chronos"), reason="needs `chronos`")]


@pytest.fixture
def forecast(project, tmp_path, monkeypatch):
    simulator = PanelSimulator(2, 2, period_count=60, horizon=7)
    project.write_file("competition/competition.toml", simulator.write_files(project.root / "competition"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("FOLDWISE_PRETRAINED")
    return project


def read_members(project):
    return tomllib.loads((project.root / "ensembles/auto.toml").read_text())["members"]


def test_auto_blends_cached_chronos_until_pretrained_models_are_forbidden(forecast, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--amazon--chronos-bolt-small", "0" * 40
    write_tiny_chronos(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Workers do not inherit the option, so it lists the imports of the main process alone.
    command = [sys.executable, "-X", "importtime", "-m", "foldwise", "-C", forecast.root, "auto", "--time", "300"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = "".join(itertools.takewhile(lambda line: "auto_chronos: " not in line, process.stderr))
        # A model is saved after its line is logged, and before the next model's.
        log += "".join(itertools.takewhile(lambda line: ": rmse " not in line, process.stderr))
        process.send_signal(signal.SIGINT)
        log += process.stderr.read()
    assert "auto_chronos" in read_members(forecast)
    assert " numpy\n" in log and " torch\n" not in log and "Downloading" not in log
    result = run_cli("-C", forecast.root, "auto", "--time", 10, "--no-pretrained")
    assert "leaves out 'auto_chronos'" in result.stderr
    assert "auto_chronos" not in read_members(forecast)


def test_auto_with_stalled_download_fits_other_models_and_ends_in_time(forecast, monkeypatch):
    # On a busy machine, `auto` may find no time for its own Chronos model.
    forecast.write_model("own", "chronos")
    # It accepts connections, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        start_time = time.monotonic()
        result = run_cli("-C", forecast.root, "auto", "--time", 20)
    assert time.monotonic() - start_time < 24
    assert "Downloading amazon/chronos-bolt-small" in result.stderr
    assert "not downloaded" in result.stdout
    assert "auto_seasonal_naive.toml" in forecast.list_entries("models")
