"""`transformer` across processes: after a kill, in a server and in a bundle."""

import shutil
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from crash_helpers import start_command
from helpers import Project
from prediction_helpers import start_server
from process_helpers import wait_until
from tiny_encoders import save_tiny_encoder, write_review_project

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow


def test_killed_run_resumes_with_identical_predictions(tmp_path):
    encoder_directory, params = save_tiny_encoder(tmp_path / "encoder"), {"epochs": 20, "checkpoint_interval": 0}
    killed, whole = (write_review_project(Project(tmp_path / name), encoder_directory, params=params) for name in "ab")
    with start_command(killed, ["model", "m"]) as process:
        try:
            wait_until(lambda: any(killed.root.glob("runs/results/*/fits/[!.]*.checkpoint")), 120)
        finally:
            process.kill()
    assert any(killed.root.glob("runs/results/*.partial/fits/*.checkpoint"))
    pd.testing.assert_frame_equal(killed.oof("m"), whole.oof("m"), check_exact=True)


def test_server_and_bundle_reproduce_submission(project, tmp_path):
    write_review_project(project, save_tiny_encoder(tmp_path / "encoder"))
    expected = project.read_submission("m")["y"].astype(float)
    test_path = shutil.copy(project.root / "competition/test.csv", tmp_path)
    with start_server(project, "m") as url:
        response = httpx.post(f"{url.rstrip('/')}/predict", json=pd.read_csv(test_path).to_dict("records"), timeout=120)
    np.testing.assert_allclose([row["m"]["values"]["y"] for row in response.json()], expected, atol=1e-5)

    project.export("m", tmp_path / "bundle")
    shutil.rmtree(project.root)
    shutil.rmtree(tmp_path / "encoder")
    subprocess.run([sys.executable, tmp_path / "bundle/predict.py", test_path, tmp_path / "out.csv"], check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["y"], expected, atol=1e-5)
