"""LightGBM's binned datasets, which the trials of a study share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from foldwise.config import Settings
from foldwise.models.input_cache import get_input_cache, lease_binned_data
from foldwise.models.learner import Examples

_DEFAULT_LEAF_SIZE = 20


@contextmanager
def lease_datasets(
    train: Examples, eval_set: Examples | None, group_sizes: np.ndarray | None, params: Settings
) -> Iterator[list[Any]]:
    """Yield the `Dataset` of `train`, whose queries have `group_sizes`, and any of `eval_set`, binned by `params`."""
    import lightgbm

    leaf_size = float(params.get("min_data_in_leaf", _DEFAULT_LEAF_SIZE))
    # LightGBM may raise a size below 2, depending on other parameters.
    if not get_input_cache() or leaf_size < 2:
        yield _create_datasets(train, eval_set, group_sizes, params)
        return
    # `seed` selects the rows that the bins are computed from.
    bin_params = [lightgbm.Dataset(None, params=params).get_params(), params["seed"], params["device_type"]]
    arrays = [(rows.x, rows.y, rows.weights, rows.initial_scores) for rows in (train, eval_set) if rows]
    with lease_binned_data([bin_params, group_sizes, arrays], _FilteredDatasets) as filtered:
        if not filtered.min_leaf_size <= leaf_size <= filtered.max_leaf_size:
            filtered.replace_datasets(_create_datasets(train, eval_set, group_sizes, params), leaf_size)
        yield filtered.datasets


class _FilteredDatasets:
    """Datasets, and a range of `min_data_in_leaf` over which LightGBM is known to construct the same.

    That parameter affects a dataset only in that a feature is dropped if no split of it leaves as many rows. A higher
    value drops more features, so if two values drop the same, so does any value between them.
    """

    def __init__(self) -> None:
        self.datasets: list[Any] = []
        self.min_leaf_size, self.max_leaf_size = 0.0, -1.0
        self._is_feature_used: list[bool] = []

    def replace_datasets(self, datasets: list[Any], leaf_size: float) -> None:
        """Hold `datasets`, whose `min_data_in_leaf` is `leaf_size`, and extend the range if they equal the last."""
        train_data = datasets[0].construct()
        is_used = [train_data.feature_num_bin(index) > 0 for index in range(train_data.num_feature())]
        known_sizes = [self.min_leaf_size, self.max_leaf_size] if is_used == self._is_feature_used else []
        self.min_leaf_size = 0 if all(is_used) else min([leaf_size, *known_sizes])
        self.max_leaf_size = max([leaf_size, *known_sizes])
        self.datasets, self._is_feature_used = datasets, is_used


def _create_datasets(
    train: Examples, eval_set: Examples | None, group_sizes: np.ndarray | None, params: Settings
) -> list[Any]:
    import lightgbm

    options: Settings = {"group": group_sizes, "categorical_feature": train.x.categorical, "params": params}
    data = lightgbm.Dataset(train.x.matrix, train.y, **_get_row_options(train), **options)
    if not eval_set:
        return [data]
    return [data, data.create_valid(eval_set.x.matrix, eval_set.y, params=params, **_get_row_options(eval_set))]


def _get_row_options(examples: Examples) -> Settings:
    scores = examples.initial_scores
    return {"weight": examples.weights, "init_score": None if scores is None else scores.ravel("F")}
