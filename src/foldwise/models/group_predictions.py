"""Predicting with a stored fit, which has a model for each group of `per`."""

import numpy as np

from foldwise.storage.columns import Frame


def predict_with_group_models(fit: list, frame: Frame, group_codes: np.ndarray | None) -> np.ndarray:
    """Predict `frame`, whose rows have `group_codes`.

    `fit` is a model of all rows, followed by a (code, model) pair for each group of `per`.
    """
    global_model, *group_models = fit
    values = global_model.predict(frame)
    for code, model in group_models:
        if len(row_indices := np.flatnonzero(group_codes == code)):
            values[row_indices] = model.predict(frame.take(row_indices))
    return values
