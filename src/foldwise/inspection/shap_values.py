"""SHAP values: exact from a boosting library's TreeSHAP, and otherwise sampled."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError
from foldwise.features.views import Table
from foldwise.inspection.fits import ModelFits
from foldwise.models.fitted_model import FittedModel
from foldwise.notebook.results import ResultFrames
from foldwise.storage.columns import Frame, sample_evenly, to_index_array

BASE_COLUMN = "(base)"
_BACKGROUND_ROW_COUNT = 32
_MIN_PROBABILITY = 1e-7


def compute_shap_values(fits: ModelFits, part: str, max_rows: int | None) -> pd.DataFrame:
    """Return a row for each explained row, with each column's contribution and then `BASE_COLUMN`.

    Args:
        fits: The model.
        part: "oof" explains held-out rows by the fit that held them out. "test" averages the final fits.
        max_rows: The number of evenly spaced rows to explain, or None for all.
    """
    competition = fits.competition
    if part not in ("oof", "test"):
        raise FoldwiseError(f"part={part!r} should be 'oof' or 'test'.")
    rows = to_index_array(competition.folds.get_oof_rows(0) if part == "oof" else competition.table.test_frame.rows)
    if not len(rows):
        raise FoldwiseError("This competition has no test rows.")
    rows = rows[to_index_array(sample_evenly(len(rows), max_rows or len(rows)))]
    splits = fits.scored_splits if part == "oof" else fits.final_splits
    is_exact = all(_has_tree_shap(fits, split) for split in splits)
    tables = []
    for split in splits:
        split_rows = np.intersect1d(rows, to_index_array(split.valid_rows)) if part == "oof" else rows
        if len(split_rows):
            tables.append((_compute_tree_shap if is_exact else _sample_shap_values)(fits, split, split_rows))
    # A step that selects columns may keep others in each fold.
    table = pd.concat(tables).fillna(0).groupby(level=0).mean()
    output_names = competition.target.output_names
    table = table.rename(columns=dict(enumerate(output_names)), level=0).rename_axis(columns=["output", "column"])
    table = table.droplevel(0, axis=1) if len(output_names) == 1 else table
    table = table.set_axis(ResultFrames(competition).build_row_index(rows))
    table.attrs["method"] = "tree" if is_exact else "sampling"
    return table


def _has_tree_shap(fits: ModelFits, split: Split) -> bool:
    """Return whether each output of each fit on `split` is that of a library's trees on dense columns."""
    frame, output_count = fits.get_frame(split, split.train_rows[:1]), len(fits.competition.target.output_names)
    for model, *group_models in fits.load_pipeline(split).fits:
        has_trees = all(hasattr(head.predictor, "compute_contributions") for head in model.heads)
        has_every_output = sum(len(head.output_indices) for head in model.heads) == output_count
        if group_models or not has_trees or not has_every_output or frame.names("sparse"):
            return False
        if not isinstance(model.view.apply(frame), Table):
            return False
    return True


def _compute_tree_shap(fits: ModelFits, split: Split, rows: np.ndarray) -> pd.DataFrame:
    frame, output_count = fits.get_frame(split, rows), len(fits.competition.target.output_names)
    names = fits.list_features(frame)

    def explain_model(model: FittedModel) -> np.ndarray:
        x, values = model.view.apply(frame), np.zeros((len(rows), output_count, len(names) + 1))
        positions = [*(names.index(name) for name, _ in model.view.list_features(frame)), len(names)]
        for head in model.heads:
            contributions = head.predictor.compute_contributions(x)  # type: ignore[attr-defined]
            index = np.ix_(range(len(rows)), head.output_indices, positions)
            values[index] = contributions.reshape(len(rows), -1, len(positions))[:, : len(head.output_indices)]
        return values

    seed_values = [explain_model(model) for model, *_ in fits.load_pipeline(split).fits]
    return _build_table(np.mean(seed_values, axis=0), rows, names)


def _sample_shap_values(fits: ModelFits, split: Split, rows: np.ndarray) -> pd.DataFrame:
    """Estimate by sampling permutations (Strumbelj and Kononenko, 2014), in pairs of opposite order.

    Each permutation turns one training row into the explained row a column at a time, so the values sum exactly.
    """
    rng, train_rows = np.random.default_rng(0), to_index_array(fits.get_rows(split, "train"))
    pool = fits.get_frame(split, np.concatenate([rows, rng.choice(train_rows, _BACKGROUND_ROW_COUNT)])).in_memory()
    names, group_codes = fits.list_features(pool), fits.read_group_codes(split, rows)
    own_columns = pool.take(range(len(rows))).in_memory().columns
    values = np.zeros((len(rows), len(fits.competition.target.output_names), len(names) + 1))
    orders = [rng.permutation(len(names)) for _ in range(_BACKGROUND_ROW_COUNT // 2)]
    for sample, order in enumerate([*orders, *(order[::-1] for order in orders)]):
        background_rows = np.full(len(rows), len(rows) + sample)
        columns = own_columns | {
            name: replace(pool.columns[name], data=pool.columns[name].read(background_rows)) for name in names
        }
        previous_scores: np.ndarray | float = 0
        for index in [len(names), *order]:
            if index < len(names):
                columns[names[index]] = own_columns[names[index]]
            scores = _convert_to_scores(fits, fits.predict(split, Frame(columns, range(len(rows))), group_codes))
            values[:, :, index] += scores - previous_scores
            previous_scores = scores
    return _build_table(values / _BACKGROUND_ROW_COUNT, rows, names)


def _convert_to_scores(fits: ModelFits, predictions: np.ndarray) -> np.ndarray:
    """Return log odds for binary outputs, log probabilities for classes, and other `predictions` unchanged."""
    target = fits.competition.target
    if not target.problem_type.predicts_probabilities:
        return target.to_label_scale(predictions.astype(np.float64))
    probabilities = predictions.astype(np.float64).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(probabilities if target.problem_type.has_class_outputs else probabilities / (1 - probabilities))


def _build_table(values: np.ndarray, rows: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Return `values`, with shape (rows, outputs, columns + 1), as a frame indexed by the table `rows`."""
    columns = pd.MultiIndex.from_product([range(values.shape[1]), [*names, BASE_COLUMN]])
    return pd.DataFrame(values.reshape(len(rows), -1), rows, columns)
