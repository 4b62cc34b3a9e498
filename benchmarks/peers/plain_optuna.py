"""A typical notebook's 50-trial Optuna search over cross-validated LightGBM models.

Usage: plain_optuna.py COMPETITION_DIRECTORY SUBMISSION_PATH
"""

import json
import sys
from pathlib import Path

import lightgbm as lgb
import numpy as np
import optuna
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

directory = Path(sys.argv[1])
metadata = json.loads((directory / "about.json").read_text())
train, test, sample = (pd.read_csv(directory / "data" / metadata[key]) for key in ("train", "test", "sample"))
(target,) = metadata["targets"]
is_regression = metadata["metric"] == "rmsle"
y = np.log1p(train[target]) if is_regression else train[target]
columns = [name for name in test.columns[1:] if name != target]
features = pd.concat([train[columns], test[columns]], ignore_index=True)
for name in features.select_dtypes(exclude="number"):
    features[name] = features[name].astype("category")
if "datetime" in train:
    times = pd.to_datetime(pd.concat([train["datetime"], test["datetime"]], ignore_index=True)).dt
    features = features.assign(year=times.year, day=times.day_of_year, weekday=times.day_of_week, hour=times.hour)
x, x_test = features[: len(train)], features[len(train) :]
splits = list((KFold if is_regression else StratifiedKFold)(5, shuffle=True, random_state=0).split(x, y))


def cross_validate(params):
    fixed_params = {"learning_rate": 0.05, "bagging_freq": 1, "verbosity": -1}
    fixed_params |= {"objective": "l2"} if is_regression else {"objective": "binary", "metric": "auc"}
    losses, models = [], []
    for train_indices, valid_indices in splits:
        x_valid, y_valid = x.iloc[valid_indices], y[valid_indices]
        train_set = lgb.Dataset(x.iloc[train_indices], y[train_indices])
        valid_sets = [train_set.create_valid(x_valid, y_valid)]
        callbacks = [lgb.early_stopping(50, verbose=False)]
        models.append(lgb.train(fixed_params | params, train_set, 5_000, valid_sets, callbacks=callbacks))
        y_pred = models[-1].predict(x_valid)
        losses.append(root_mean_squared_error(y_valid, y_pred) if is_regression else -roc_auc_score(y_valid, y_pred))
    return np.mean(losses), models


def evaluate_trial(trial):
    params = {
        "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
        "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 200, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.1, 1.0),
        "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1.0),
        "lambda_l2": trial.suggest_float("lambda_l2", 1e-2, 100.0, log=True),
    }
    return cross_validate(params)[0]


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(evaluate_trial, n_trials=50)
predictions = np.mean([model.predict(x_test) for model in cross_validate(study.best_params)[1]], axis=0)
sample[sample.columns[1]] = np.maximum(np.expm1(predictions), 0) if is_regression else predictions
sample.to_csv(sys.argv[2], index=False)
