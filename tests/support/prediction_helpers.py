"""Workspaces and assertions for the tests of `predict` and `serve`."""

import functools
import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
from helpers import Project, simulate_table

MARKUP = "<img src=x onerror=document.title='hit'>"


def simulate_shop_table():
    """Return a simulated table with a long-tailed category, `shop`."""
    frame = simulate_table(300)
    return frame.assign(shop=[f"s{number}" for number in np.random.default_rng(1).zipf(1.5, len(frame))])


def write_logistic_project(project):
    """Write a competition and a logistic model named "m" into `project`, and return it."""
    project.write_competition(simulate_shop_table().drop(columns="when"), 60)
    project.write_model("m", "logistic")
    return project


def assert_predict_matches_submission(project, name):
    """Assert that `predict` reproduces the submission of `name`, for the whole test file and for a single row."""
    project.blend(name)
    submission = pd.read_csv(project.root / f"submissions/{name}.csv")
    test_path = project.root / "competition/test.csv"
    predictions = project.predict(name, test_path)
    assert list(predictions.columns) == list(submission.columns)
    np.testing.assert_allclose(predictions.astype(float), submission, rtol=1e-6, atol=1e-7)
    single_row = project.predict(name, pd.read_csv(test_path)[7:8])
    np.testing.assert_allclose(single_row.astype(float), submission[7:8], rtol=1e-4, atol=1e-5)


@functools.cache
def get_topic_project(parent_directory):
    """Return a text workspace in `parent_directory`, built once, with `MARKUP` in a label and in a column name."""
    rng = np.random.default_rng(0)
    words = {"sport": ["goal", "match", "team"], MARKUP: ["vote", "law", "party"]}
    topics = rng.choice(list(words), 200)
    posts = [f"the {' '.join(rng.choice(words[topic], 3))} number {index}" for index, topic in enumerate(topics)]
    frame = pd.DataFrame({"id": range(200), "post": posts, f"size {MARKUP}": rng.random(200), "y": topics})
    project = Project(parent_directory / "topic_project").write_competition(frame, 20, metric="accuracy")
    project.write_recipe("words", {"use": "tfidf"})
    project.write_model("bayes", "multinomial_nb", features="words")
    project.write_model("linear", "logistic", features="words")
    return project


@contextmanager
def start_server(project, *names):
    """Run `foldwise serve` for the models `names` of `project` on a free loopback port, and yield its URL."""
    command = [sys.executable, "-m", "foldwise", "-C", project.root, "serve", *names, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(match[0] for line in server.stderr if (match := re.search(r"http://127\S+", line)))
        finally:
            server.terminate()
