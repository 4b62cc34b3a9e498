"""AutoGluon's EnsembleSelection on saved arrays, in the peers' environment.

Usage: ensemble_selection.py DIRECTORY METRIC STEP_COUNT
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

directory, metric, step_count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
predictions, y_true = list(np.load(directory / "predictions.npy")), np.load(directory / "y_true.npy")
metric_name = {"rmse": "root_mean_squared_error", "logloss": "log_loss", "auc": "roc_auc"}[metric]
problem_type = "regression" if metric == "rmse" else "binary"
start_time = time.perf_counter()
selection = EnsembleSelection(step_count, problem_type, get_metric(metric_name, problem_type)).fit(predictions, y_true)
print(json.dumps({"seconds": time.perf_counter() - start_time, "weights": list(map(float, selection.weights_))}))
