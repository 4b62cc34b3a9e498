"""Workspaces and predictions that the tests of the experiment commands share."""

import numpy as np
import pandas as pd
from helpers import simulate_table
from sklearn.linear_model import LogisticRegression

CLASSES = ["low", "mid", "top"]


def build_blended_project(project):
    """Run the models `linear` and `tree`, and their ensemble `blend`."""
    project.write_competition(simulate_table().drop(columns="when"))
    project.write_model("linear", "logistic")
    project.write_model("tree", "decision_tree")
    project.write_ensemble("blend", "mean")
    project.blend()
    return project


def get_run_reference(project, name):
    """Return NAME@key for the current run of `name`."""
    return project.show(name)["run"][0].partition(",")[0]


def create_external_predictions(project):
    """Write a multiclass competition, and return OOF and test predictions with reordered rows and columns."""
    frame = simulate_table()
    frame["y"] = np.array(CLASSES)[np.digitize(frame["v"], [15, 30])]
    oof = project.write_competition(frame).folds()
    features, labels = frame[["x"]], frame["y"]
    for fold in range(5):
        held_out = oof.index[oof["fold"] == fold]
        model = LogisticRegression().fit(features[:300].drop(held_out), labels[:300].drop(held_out))
        oof.loc[held_out, CLASSES] = model.predict_proba(features.loc[held_out])
    test = pd.DataFrame(model.predict_proba(features[300:]), columns=CLASSES).assign(id=frame["id"][300:].to_numpy())
    return oof.iloc[::-1, ::-1], test[::-1]
