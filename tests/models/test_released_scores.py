import json

import pandas as pd
import pytest

from foldwise.competition.metrics import Metric


def store_released_run(project, monkeypatch, metric, labels):
    """Store a run as release 0.1.0 did, whose metrics inferred the classes from the scored rows."""
    frame = pd.DataFrame({"id": range(len(labels)), "x": [index % 7 for index in range(len(labels))], "y": labels})
    project.write_competition(frame, metric=metric, test_row_count=0)
    project.write_model("m", "decision_tree")
    with monkeypatch.context() as patch:
        patch.setattr(Metric, "bind_classes", lambda self, classes: self)
        patch.setattr("foldwise.models.released_scores._CORRECTED_METRICS", ())
        project.model()
    [path] = project.root.glob("runs/results/*/run.json")
    record = json.loads(path.read_bytes())
    record["decision"] = {key: record["decision"][key] for key in ("cuts", "scales", "top")}
    del record["fit_revision"]
    path.write_text(json.dumps(record))
    return record


@pytest.mark.parametrize(
    ("metric", "labels", "is_outdated"),
    [
        ("f1", [0, 0, 1] * 66 + [2, 2], True),
        ("f1", [0, 1] * 100, False),
        ("accuracy", [0, 0, 1] * 66 + [2, 2], False),
        ("qwk", [1, 1, 1, 2, 2, 10, 10] * 20 + [10, 1, 2] * 20, True),
        ("qwk", [10, 10, 10, 20, 20, 30, 30] * 20 + [30, 10, 20] * 20, False),
    ],
)
def test_released_run_is_outdated_only_if_its_score_was_wrong(project, monkeypatch, metric, labels, is_outdated):
    store_released_run(project, monkeypatch, metric, labels)
    assert (project.create_builder().catalog.find_run("m") is None) == is_outdated


def test_released_run_with_only_wrong_block_scores_is_corrected_and_stays_current(project, monkeypatch):
    record = store_released_run(project, monkeypatch, "f1", [0, 0, 1] * 65 + [2] * 5)
    run = project.create_builder().catalog.find_run("m")
    assert run.record["fold_scores"] == record["fold_scores"]
    assert run.record["block_scores"] != record["block_scores"]
