"""The claims of docs/architecture.md."""

import graphlib
import re

import grimp
import numpy as np
import pytest
from helpers import REPOSITORY, simulate_table

from foldwise.competition import problem_types, splitters
from foldwise.competition.metrics import base


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("foldwise", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "foldwise.competition.folds" in imports["foldwise.competition.competition"]
    graphlib.TopologicalSorter(imports).prepare()


@pytest.fixture
def example_project(project, monkeypatch):
    """A workspace that uses the page's example splitter, metric and problem type, each defined in its own module."""
    examples = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/architecture.md").read_text("utf-8"), re.DOTALL)
    registries = {splitters: splitters.SPLITTERS, base: base.METRICS, problem_types: problem_types.PROBLEM_TYPES}
    for example, (module, registry) in zip(examples, registries.items(), strict=True):
        namespace = dict(vars(module))
        exec(example, namespace)
        # Registering the entry again through monkeypatch removes it after the test.
        monkeypatch.setitem(registry, *registry.popitem())
    frame = simulate_table().drop(columns=["y", "v", "when"])
    frame["a"] = 1 / (1 + np.exp(-frame["x"]))
    frame["b"] = 1 - frame["a"]
    validation = {"scheme": "contiguous", "folds": 3}
    project.write_competition(frame, target=["a", "b"], metric="kl_divergence", validation=validation)
    project.write_model("ridge", "ridge")
    return project


def test_example_splitter_assigns_the_folds(example_project):
    assert example_project.folds()["fold"].tolist() == [0] * 100 + [1] * 100 + [2] * 100


def test_example_problem_type_constrains_predictions_and_example_metric_scores_them(example_project):
    oof = example_project.oof("ridge").to_numpy()
    assert oof.min() > 0
    assert oof.sum(axis=1) == pytest.approx(1)
    y_true = example_project.create_builder().competition.target.values
    expected_score = (y_true * np.log(y_true / oof)).sum(axis=1).mean()
    assert example_project.board()["score"].tolist() == pytest.approx([expected_score])
