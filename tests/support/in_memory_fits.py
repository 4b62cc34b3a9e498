"""Fitting a learner to in-memory columns, without a workspace."""

import numpy as np
import polars as pl
from scipy import sparse

from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learner import Job
from foldwise.models.spec import FitOptions
from foldwise.storage.columns import Column, Frame


def create_column(values):
    """Return floats as a number column, integers as a category, and a sparse matrix as a sparse block."""
    if sparse.issparse(values):
        return Column("sparse", "", sparse.csr_matrix(values, dtype=np.float32), "float32", values.shape[1])
    if values.dtype.kind == "f":
        return Column.from_numbers(values)
    labels = pl.Series([None, *(f"level{code}" for code in range(values.max() + 1))])
    return Column("category", "", (values + 1).astype(np.uint8), "uint8", len(labels), labels)


def create_data(y, weights=None, **columns):
    rows = range(len(y))
    metadata = NO_METADATA if weights is None else RowMetadata({"weights": Column.from_numbers(weights)}, rows)
    return LabeledFrame(Frame({name: create_column(x) for name, x in columns.items()}, rows), y[:, None], metadata)


def fit_model(learner, train, rounds=None, eval_set=None, **options):
    """Fit a regression to float labels, and otherwise a classifier."""
    class_count = 0 if train.y_true.dtype.kind == "f" else int(train.y_true.max()) + 1
    task = {0: "regression", 2: "binary"}.get(class_count, "multiclass")
    fit_context = Job(task, class_count, "logloss" if class_count else "rmse", 0)
    output_count = class_count if task == "multiclass" else 1
    learner.prepare()
    plan = FitPlan(lambda: learner, FitOptions(**options), PROBLEM_TYPES[task], output_count, False, fit_context)
    return FittedModel(plan, train, rounds, eval_set)


def fit_and_predict(learner, train, **options):
    return fit_model(learner, train, **options).predict(train.frame).squeeze()


def compute_relative_rmse(y_true, y_pred):
    """Return the RMSE as a fraction of that of the mean."""
    return np.sqrt(np.mean(np.square(y_true - y_pred))) / y_true.std()
