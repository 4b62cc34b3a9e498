"""The input of an estimator with scikit-learn's interface: a table in the form that it reads, or a matrix."""

from typing import Any

from foldwise.features.views import MatrixView, View
from foldwise.features.views.dataframe import DataFrameView, NumericDataFrameView, StringDataFrameView
from foldwise.models.learners import estimator_inspection as inspection
from foldwise.models.learners.column_params import resolve_column_names
from foldwise.storage.columns import Frame


def create_estimator_view(estimator: Any, frame: Frame, input_type: str | None) -> View:
    """Return the view of `frame` for `estimator`. `input_type` is `EstimatorOptions.input`; None chooses one."""
    if input_type == "strings":
        return StringDataFrameView("object")
    has_sparse_blocks = bool(frame.names("sparse"))
    if input_type != "matrix":
        # One-hot columns and missing indicators would shift the indices that column parameters refer to.
        needs_table = input_type == "table" or inspection.has_column_params(estimator)
        if (view := _create_library_view(estimator, frame)) and (needs_table or not has_sparse_blocks):
            return view
        if input_type == "table" or inspection.needs_table(estimator):
            string_dtype = None if input_type else inspection.find_string_dtype(estimator)
            return StringDataFrameView(string_dtype) if string_dtype else DataFrameView()
        if needs_table:
            return NumericDataFrameView(inspection.handles_missing_values(estimator), keeps_labels=False)
    tags = inspection.get_sklearn_tags(estimator)
    return MatrixView(takes_sparse=has_sparse_blocks and (not tags or tags.input_tags.sparse))


def declare_categories(estimator: Any, x: Any) -> None:
    """Set the parameter without which an XGBoost or CatBoost `estimator` rejects the categories of its input `x`."""
    if not hasattr(x, "columns"):
        return
    package = inspection.get_package(estimator)
    names = list(x.select_dtypes(exclude="number").columns)
    if package == "xgboost" and names:
        estimator.set_params(enable_categorical=True)
    elif package == "catboost":
        estimator.set_params(cat_features=names)


def _create_library_view(estimator: Any, frame: Frame) -> View | None:
    """Return the view for an `estimator` that takes categories but no times or texts, or None for any other."""
    package = inspection.get_package(estimator)
    if package in ("lightgbm", "xgboost"):
        return NumericDataFrameView(has_plain_names=True)
    if package == "catboost":
        declared_names = resolve_column_names("cat_features", estimator.get_params().get("cat_features"), frame)
        return NumericDataFrameView(string_names=[*frame.names("category"), *declared_names])
    if package == "pytabkit":
        return NumericDataFrameView(keeps_missing=False)
    if package == "sklearn" and getattr(estimator, "categorical_features", None) is not None:
        return NumericDataFrameView(max_levels=estimator.max_bins)
    return None
