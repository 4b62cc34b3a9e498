import shutil
import subprocess
import sys

import pandas as pd
import pytest
from text_pair_helpers import simulate_phrase_pairs

from foldwise.auto.profile import profile_dataset


@pytest.mark.slow
def test_bundle_of_pair_and_group_steps_reproduces_test_predictions_without_the_workspace(project, tmp_path):
    project.write_competition(simulate_phrase_pairs(), 95, columns={"anchor": "text", "phrase": "text"})
    builder = project.create_builder()
    *steps, _ = profile_dataset(builder.competition, builder.datasets).base_recipe["step"]
    project.write_recipe("pairs", *steps, {"use": "pair_tfidf"})
    project.write_model("m", "quadratic_svm", features="pairs")
    expected = project.read_submission("m")["y"].astype(float)
    project.export("m", tmp_path / "bundle")
    shutil.copy(project.root / "competition/test.csv", tmp_path)
    shutil.rmtree(project.root)
    subprocess.run([sys.executable, "bundle/predict.py", "test.csv", "out.csv"], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "out.csv")["y"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
