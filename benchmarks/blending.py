"""Hill climbing over 100 simulated models of 1M rows, against AutoGluon's EnsembleSelection with as many steps."""

import json
import statistics
from pathlib import Path

import numpy as np

from benchmarks.measure import PEER_SCRIPTS, RUN_COUNT, get_peer_python, measure_duration, print_table, run_command
from foldwise.competition.metrics import get_builtin_metric
from foldwise.ensembles.hill_climb import HillClimb
from foldwise.ensembles.objectives import create_objective

MODEL_COUNT, ROW_COUNT, STEP_COUNT = 100, 1_000_000, 25


def run_benchmark(work_directory: Path) -> None:
    rows = [_compare_tools(metric_name, work_directory) for metric_name in ("rmse", "logloss", "auc")]
    print_table(["metric", "foldwise", "AutoGluon", "ratio", "foldwise's score", "AutoGluon's score"], rows)


def _simulate_predictions(metric_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions of models in ten families with correlated errors, and the targets."""
    rng = np.random.default_rng(0)
    signal = rng.standard_normal(ROW_COUNT, np.float32)
    family_errors = rng.standard_normal((10, ROW_COUNT), np.float32)
    predictions = rng.standard_normal((MODEL_COUNT, ROW_COUNT), np.float32)
    for member, noise in enumerate(predictions):
        family_error = rng.uniform(0.3, 0.8) * family_errors[member % 10]
        predictions[member] = signal + family_error + rng.uniform(0.1, 0.6) * noise
    if metric_name == "rmse":
        return predictions, signal + rng.standard_normal(ROW_COUNT)
    return 1 / (1 + np.exp(1 - predictions)), (signal - 1 > rng.logistic(size=ROW_COUNT)).astype(np.int8)


def _compare_tools(metric_name: str, work_directory: Path) -> list[object]:
    metric = get_builtin_metric(metric_name)
    predictions, y_true = _simulate_predictions(metric_name)
    np.save(work_directory / "predictions.npy", predictions)
    np.save(work_directory / "y_true.npy", y_true)
    peer_command = [get_peer_python(), PEER_SCRIPTS / "ensemble_selection.py", work_directory, metric_name, STEP_COUNT]

    def fit_weights() -> list[float]:
        objective = create_objective(metric, predictions[..., None], y_true[:, None])
        return HillClimb(steps=STEP_COUNT).fit_weights(objective, len(y_true))["weights"]

    foldwise_weights = fit_weights()
    durations, peer_runs = [], []
    for _ in range(RUN_COUNT):
        durations.append(measure_duration(fit_weights))
        peer_runs.append(json.loads(run_command(*peer_command)))
    duration, peer_duration = statistics.median(durations), statistics.median(run["seconds"] for run in peer_runs)
    blends = [np.array(weights) @ predictions for weights in (foldwise_weights, peer_runs[0]["weights"])]
    scores = [f"{metric.compute_score(y_true[:, None], blend[:, None]):.7f}" for blend in blends]
    return [metric_name, f"{duration:.2f} s", f"{peer_duration:.1f} s", f"{peer_duration / duration:.1f}x", *scores]
