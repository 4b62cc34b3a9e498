"""The contract test for learners."""

import io
import pickle
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import NativeLoss, encode_one_hot
from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.competition.row_metadata import RowMetadata
from foldwise.config import Settings
from foldwise.features.new_data import NewData
from foldwise.models.calibration import Calibrator
from foldwise.models.composite_models import CalibratedModel
from foldwise.models.fit_inputs import create_fit_plan
from foldwise.models.fitted_model import FitPlan, FittedModel, select_best_rounds
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learners.boosting import GradientBooster
from foldwise.models.spec import FitOptions, LearnerFactory
from foldwise.readers.table_file import TableFile
from foldwise.storage.columns import Frame
from foldwise.storage.pickles import dump_object
from foldwise.testing import tables
from foldwise.testing.edge_case_panel import write_edge_case_panel
from foldwise.testing.forecasts import check_forecast_model

_FIT_ROW_COUNT = 450
_FEATURE_ROLES = ("number", "category")
_METRICS_BY_NATIVE_LOSS = {"quantile": "pinball", "lambdarank": "ndcg@5", "cox": "concordance", "aft": "concordance"}
_QUERY_COUNT = 15
_MAX_NATIVE_LOSS_ROUNDS = 40


def check_learner(kind: str, params: Settings | None = None, folder: str | Path = "models") -> None:
    """Test a learner on edge-case data, for every problem type that it supports. Raise AssertionError on a violation.

    Predictions must have the right shape, beat a constant, be reproducible at any thread count, survive
    pickling, and depend neither on the other rows in the batch nor on a regression target's offset and unit.
    Each of the learner's `native_losses` is tested on a quantile, ranking or survival problem. A learner with
    `needs_panel` is tested on a forecast instead.

    Args:
        kind: The `kind` of a model file: a built-in name, an import path or "file.py:Class".
        params: The `[params]` of a model file.
        folder: The directory that "file.py" is relative to.
    """
    factory = LearnerFactory.from_kind(kind, params or {}, Path(folder), "check_learner")
    learner = factory.create_learner()
    learner.prepare()
    if learner.needs_panel:
        _check_forecasts(factory)
        check_forecast_model({"kind": kind, "params": params or {}}, folder=folder)
        return
    # Every classification problem can be reduced to binary ones.
    problem_types = [name for name in tables.TARGETS if (name if name == "regression" else "binary") in learner.tasks]
    assert problem_types, f"The learner supports neither 'binary' nor 'regression': tasks={learner.tasks}."
    table = tables.create_edge_case_ratings() if learner.needs_ratings else tables.create_edge_case_table()
    for problem_type in problem_types:
        with tempfile.TemporaryDirectory() as root:
            builder = tables.write_workspace(Path(root), table, problem_type, {})
            _check_predictions(factory, builder.competition, problem_type)


def _check_predictions(factory: LearnerFactory, competition: Competition, problem_type: str) -> None:
    columns = {name: column for name, column in competition.table.features.items() if column.role in _FEATURE_ROLES}
    # The class with one row is among the validation rows, so training lacks it.
    train = LabeledFrame.from_competition(competition, Frame(columns, range(_FIT_ROW_COUNT)))
    valid = LabeledFrame.from_competition(competition, Frame(columns, range(_FIT_ROW_COUNT, tables.TRAIN_ROW_COUNT)))
    unseen = Frame(columns, range(_FIT_ROW_COUNT, competition.table.row_count))
    plan = create_fit_plan(competition, factory.create_learner, FitOptions(seed=3))

    model = _fit_model(plan, train, valid)
    y_pred, expected_shape = model.predict(unseen), (len(unseen), plan.output_count)
    assert y_pred.shape == expected_shape, f"{problem_type}: {y_pred.shape=} differs from {expected_shape=}."
    if problem_type == "multiclass":
        assert np.allclose(y_pred.sum(axis=1), 1, atol=1e-4), f"{problem_type}: the probabilities do not sum to 1."

    y_true = encode_one_hot(valid.y_true, plan.output_count)
    mse = np.square(y_pred[: len(y_true)] - y_true).mean()
    constant_mse = np.square(encode_one_hot(train.y_true, plan.output_count).mean(axis=0) - y_true).mean()
    assert mse < 0.8 * constant_mse, f"{problem_type}: {mse=:.3g} is not 20% below {constant_mse=:.3g}."

    _check_reproducibility(plan, model, train, valid, unseen)
    if problem_type == "regression":
        _check_target_equivariance(plan, train, valid, constant_mse)
        for native_loss in plan.create_learner().native_losses:
            _check_native_loss(plan, native_loss, train, valid)


def _check_forecasts(factory: LearnerFactory) -> None:
    """Check a learner on the last fold of a panel with edge cases, and on the same panel with newer history."""
    with tempfile.TemporaryDirectory() as root:
        competition = write_edge_case_panel(Path(root)).competition
        split, features = competition.folds.splits[-1], competition.table.features
        train = LabeledFrame.from_competition(competition, Frame(features, split.train_rows))
        valid = LabeledFrame.from_competition(competition, Frame(features, split.valid_rows))
        test = competition.table.test_frame.select(features)
        plan = create_fit_plan(competition, factory.create_learner, FitOptions(seed=3))
        model = FittedModel(plan, train)
        y_pred = model.predict(valid.frame)
        mse, constant_mse = (np.square(valid.y_true - values).mean() for values in (y_pred, train.y_true.mean()))
        assert mse < 0.8 * constant_mse, f"forecast: {mse=:.3g} is not 20% below {constant_mse=:.3g}."
        _check_reproducibility(plan, CalibratedModel(model, None), train, valid, valid.frame)

        stale_forecasts = model.predict(test)
        model.update_history(NewData(history=TableFile(Path(root) / "competition/train.csv")))
        assert not np.allclose(model.predict(test), stale_forecasts), "forecast: newer history changes no forecast."

        offset, scale = 1.7e11, 1e-12
        moved = FittedModel(plan, replace(train, y_true=(train.y_true + offset) * scale))
        mse = np.square(moved.predict(valid.frame) / scale - offset - valid.y_true).mean()
        assert mse < 0.8 * constant_mse, (
            f"With {offset=} and {scale=}, {mse=:.3g} is not 20% below {constant_mse=:.3g}."
        )


def _check_reproducibility(
    plan: FitPlan, model: CalibratedModel, train: LabeledFrame, valid: LabeledFrame, unseen: Frame
) -> None:
    """Check that the predictions of `model` for `unseen` survive a refit, pickling and a change of batch."""
    y_pred, problem_type = model.predict(unseen), plan.problem_type.name
    refitted = _fit_model(replace(plan, fit_context=replace(plan.fit_context, threads=2)), train, valid)
    is_deterministic = np.allclose(y_pred, refitted.predict(unseen), rtol=1e-5, atol=1e-6)
    assert is_deterministic, f"{problem_type}: a second fit with the same seed and threads=2 predicts differently."

    buffer = io.BytesIO()
    dump_object(model, buffer)
    loaded = pickle.loads(buffer.getvalue())
    assert np.allclose(y_pred, loaded.predict(unseen), atol=1e-6), f"{problem_type}: pickling changes the predictions."
    is_row_independent = np.allclose(y_pred[7], loaded.predict(unseen.take(range(7, 8))), rtol=1e-4, atol=1e-4)
    assert is_row_independent, f"{problem_type}: a row's prediction depends on the other rows in the batch."


def _check_native_loss(plan: FitPlan, native_loss: NativeLoss, train: LabeledFrame, valid: LabeledFrame) -> None:
    """Check a fit with `native_loss`, on labels that are derived from the regression targets of `train` and `valid`."""
    context = MetricContext(has_queries=True, has_events=True, quantiles=(0.8,) if native_loss == "quantile" else ())
    metric = get_builtin_metric(_METRICS_BY_NATIVE_LOSS[native_loss], context=context)
    problem_type, fit_context = PROBLEM_TYPES[str(metric.problem_name)], replace(plan.fit_context, loss=metric.loss)
    plan = replace(plan, problem_type=problem_type, fit_context=fit_context, metric=metric)
    learner = plan.create_learner()
    if isinstance(learner, GradientBooster) and not learner.model_fields_set & {"rounds", "learning_rate"}:
        plan = replace(plan, create_learner=partial(learner.model_copy, update={"rounds": _MAX_NATIVE_LOSS_ROUNDS}))
    train, valid = (_derive_labels(data, native_loss) for data in (train, valid))
    model = _fit_model(plan, train, valid)
    y_pred = model.predict(valid.frame)
    constant = np.full_like(y_pred, np.quantile(train.y_true, 0.8))
    scores = [metric.compute_score(valid.y_true, values, valid.metadata) for values in (y_pred, constant)]
    error, constant_error = (1 - score if metric.higher_is_better else score for score in scores)
    assert error < 0.8 * constant_error, f"{native_loss}: {error=:.3g} is not 20% below {constant_error=:.3g}."
    _check_reproducibility(plan, model, train, valid, valid.frame)


def _derive_labels(data: LabeledFrame, native_loss: NativeLoss) -> LabeledFrame:
    """Return `data` with labels for `native_loss`: relevances in interleaved queries, or partly censored times."""
    row_indices, z_scores = np.arange(len(data.frame)), (data.y_true - data.y_true.mean()) / data.y_true.std()
    if native_loss == "quantile":
        return data
    if native_loss == "lambdarank":
        relevances = np.digitize(z_scores, [0, 1]).astype(np.float64)
        return replace(data, y_true=relevances, metadata=RowMetadata.from_arrays(queries=row_indices % _QUERY_COUNT))
    return replace(data, y_true=np.exp(z_scores), metadata=RowMetadata.from_arrays(events=row_indices % 4 > 0))


def _check_target_equivariance(plan: FitPlan, train: LabeledFrame, valid: LabeledFrame, constant_mse: float) -> None:
    """Check that the learner beats the constant on a tiny target whose offset is beyond the precision of float32."""
    learner = plan.create_learner()
    offset = 1.7e11 if learner.is_shift_equivariant else 0.0
    scale = 1e-12 if learner.is_scale_equivariant else 1.0
    moved_train, moved_valid = (replace(data, y_true=(data.y_true + offset) * scale) for data in (train, valid))
    y_pred = _fit_model(plan, moved_train, moved_valid).predict(valid.frame) / scale - offset
    mse = np.square(y_pred - valid.y_true).mean()
    assert mse < 0.8 * constant_mse, f"With {offset=} and {scale=}, {mse=:.3g} is not 20% below {constant_mse=:.3g}."


def _fit_model(plan: FitPlan, train: LabeledFrame, valid: LabeledFrame) -> CalibratedModel:
    """Fit in this thread, with early stopping and calibration on `valid` if the learner uses them."""
    learner = plan.create_learner()
    model = FittedModel(plan, train, eval_set=valid if learner.stops_early else None)
    if learner.stops_early:
        rounds = select_best_rounds([model.loss_curves])
        if model.can_truncate_rounds(rounds):
            model.truncate_rounds(rounds)
        else:
            model = FittedModel(plan, train, rounds)
    if not (method := plan.get_calibration_method(learner)):
        return CalibratedModel(model, None)
    scores = model.predict(valid.frame)
    return CalibratedModel(model, Calibrator.fit(method, plan.has_decision_scores(learner), valid.y_true, scores))
