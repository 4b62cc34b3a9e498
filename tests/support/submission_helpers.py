"""Tiny competitions that are given as CSV text."""

import io

import numpy as np
import pandas as pd

from foldwise.competition.decision_rules import create_default_decision_rule


def create_format(project, test, sample, labels="012", **settings):
    """Write a competition whose training rows repeat the CSV `test` with `labels`, and return its format."""
    train = pd.concat([pd.read_csv(io.StringIO(test), dtype=str)] * 12)
    project.write_file("competition/train.csv", train.assign(y=np.resize(list(labels), len(train))))
    project.write_file("competition/test.csv", test)
    project.write_file("competition/sample.csv", sample)
    settings = {
        "train": "train.csv",
        "test": "test.csv",
        "sample": "sample.csv",
        "target": "y",
        "metric": "rmse",
    } | settings
    project.write_file("competition/competition.toml", {key: value for key, value in settings.items() if value})
    submission_format = project.create_builder().submissions.submission_format
    submission_format.validate_rows()
    return submission_format


def fill_sample(submission_format, predictions, inputs=None):
    """Return as CSV text the submission for the test `predictions`, or their table for the new rows `inputs`."""
    competition, values = submission_format.competition, np.array(predictions, float).reshape(len(predictions), -1)
    rule = create_default_decision_rule(competition.metric, competition.target)
    if inputs is None:
        return submission_format.build_submission(values, rule).write_csv().strip()
    columns = submission_format.format_predictions(values, rule)
    return submission_format.build_inference_table(columns, inputs, np.arange(len(values))).write_csv().strip()
