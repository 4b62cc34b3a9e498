"""LightGBM and XGBoost for the benchmark `boosting`: plain, and with each library's own speed options."""

from collections.abc import Callable
from dataclasses import dataclass

import lightgbm
import xgboost

from benchmarks.boosting_tables import Table

LEAF_COUNT = 63
LEARNING_RATE = 0.1

# Takes the test loss after a round, and returns whether to stop.
StoppingRule = Callable[[float], bool]

_FEWER_CELLS = {"max_bin": 63, "colsample_bytree": 0.5}
LIGHTGBM_OPTIONS = {
    "plain": {},
    "63 bins, half the columns": _FEWER_CELLS,
    "those, quantized": _FEWER_CELLS | {"use_quantized_grad": True},
    "those, half the rows": _FEWER_CELLS | {"subsample": 0.5, "subsample_freq": 1},
    "those, GOSS": _FEWER_CELLS | {"data_sample_strategy": "goss"},
}
XGBOOST_OPTIONS = {
    "plain": {},
    "63 bins, half the columns": _FEWER_CELLS,
    "those, gradient-based sampling": _FEWER_CELLS | {"sampling_method": "gradient_based", "subsample": 0.3},
    "those, vector leaves": _FEWER_CELLS | {"multi_strategy": "multi_output_tree"},
}


@dataclass(frozen=True)
class LightGbm:
    """LightGBM with the additional `options`, on `thread_count` threads."""

    options: dict
    thread_count: int

    def fit(self, train: Table, round_count: int, test: Table | None = None, should_stop: StoppingRule = bool) -> None:
        """Bin `train` and fit `round_count` rounds. With `test`, pass each round's loss to `should_stop`."""
        params = {"objective": "binary", "num_leaves": LEAF_COUNT, "learning_rate": LEARNING_RATE, "verbose": -1}
        if train.class_count > 2:
            params |= {"objective": "multiclass", "num_class": train.class_count}
        params |= {"num_threads": self.thread_count} | self.options
        categories = list(range(len(train.level_counts)))
        data = lightgbm.Dataset(train.x, train.y, categorical_feature=categories, params=params)
        booster = lightgbm.Booster(params, data)
        if test:
            booster.add_valid(data.create_valid(test.x, test.y, params=params), "test")
        for _ in range(round_count):
            booster.update()
            if test and should_stop(booster.eval_valid()[0][2]):
                break


@dataclass(frozen=True)
class XgBoost:
    """XGBoost's `hist`, grown leaf-wise, with the additional `options`, on `thread_count` threads."""

    options: dict
    thread_count: int

    def fit(self, train: Table, round_count: int, test: Table | None = None, should_stop: StoppingRule = bool) -> None:
        """Do what `LightGbm.fit` does."""
        params = {"objective": "binary:logistic", "grow_policy": "lossguide", "max_leaves": LEAF_COUNT, "max_depth": 0}
        if train.class_count > 2:
            params |= {"objective": "multi:softprob", "num_class": train.class_count}
        params |= {"learning_rate": LEARNING_RATE, "nthread": self.thread_count, "max_bin": 256} | self.options
        types = ["c" if index < len(train.level_counts) else "q" for index in range(train.x.shape[1])]
        settings = {"feature_types": types, "enable_categorical": True, "nthread": self.thread_count}
        matrices = [xgboost.QuantileDMatrix(train.x, train.y, max_bin=params["max_bin"], **settings)]
        if test:
            matrices.append(xgboost.DMatrix(test.x, test.y, **settings))
        booster = xgboost.Booster(params, matrices)
        for index in range(round_count):
            booster.update(matrices[0], index)
            if test and should_stop(float(booster.eval(matrices[1]).split(":")[-1])):
                break
