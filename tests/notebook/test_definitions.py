import numpy as np
import pytest
from helpers import Project, simulate_table
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from foldwise import FoldwiseError

FRAME = simulate_table().drop(columns=["v", "when"])


@pytest.fixture
def workspace(tmp_path):
    return Project.init(tmp_path / "work", FRAME, target="y", metric="auc", validation={"folds": 2})


def test_add_recipe_with_changed_closure_value_changes_model_key(workspace):
    def compute_model_key(exponent):
        def add_power(frame, shift=0.0):
            return {"power": np.abs(frame["x"] + shift) ** exponent}

        workspace.add_recipe("powers", {"use": add_power, "shift": 1.0}, lambda frame: {"twice": 2 * frame["power"]})
        workspace.add_model("m", "logistic", features="powers")
        return workspace.model("m")["key"][0]

    assert compute_model_key(2) == compute_model_key(2) != compute_model_key(3)
    dataset = workspace.dataset("powers")
    np.testing.assert_allclose(dataset["twice"], 2 * np.abs(dataset["x"] + 1) ** 3)


def test_add_model_with_estimator_keeps_parameters_and_sets_seed(workspace):
    workspace.add_model("m", make_pipeline(FunctionTransformer(np.tanh), RandomForestClassifier(5, max_depth=2)))
    source = (workspace.root / "models/m_model.py").read_text()
    assert "RandomForestClassifier(max_depth=2, n_estimators=5, random_state=random_state)" in source
    assert workspace.read_run_record("m")["score"] > 0.7


def test_postprocess_takes_functions_in_models_and_ensembles(workspace):
    def scale_predictions(predictions, factor):
        return predictions * factor

    workspace.add_model("m", "constant", postprocess={"use": scale_predictions, "factor": 0.5})
    workspace.add_ensemble("e", "mean", members=["m"], postprocess=lambda predictions: predictions / 4)
    workspace.blend("e")
    np.testing.assert_allclose(workspace.oof("m"), 2 * workspace.oof("e"), rtol=1e-5)


def test_add_recipe_with_unserializable_value_names_it(workspace):
    prices = FRAME.head()
    with pytest.raises(FoldwiseError, match=r"uses 'prices'\. A DataFrame cannot be written"):
        workspace.add_recipe("r", lambda frame: frame.join(prices))
    assert "r.toml" not in workspace.list_entries("features")


def test_add_model_over_user_file_raises(workspace):
    with pytest.raises(FoldwiseError, match="not written from Python"):
        workspace.add_model("lightgbm", "boost")
