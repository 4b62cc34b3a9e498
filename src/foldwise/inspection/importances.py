"""The importance of each column: the learner's own where it has one, and otherwise by permutation."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.competition.evaluation import score_held_out_rows
from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError
from foldwise.inspection.fits import ModelFits
from foldwise.storage.columns import Frame, sample_evenly, take_rows

_MAX_ROWS_PER_FOLD = 10_000
_SHUFFLE_COUNT = 3


def compute_importances(fits: ModelFits, method: str | None) -> pd.DataFrame:
    """Return each column's importance in `fits`, largest first. `attrs["method"]` is the method that was used.

    `method` is "native", "permutation", or None for the first of those that the learner has.
    """
    if method not in (None, "native", "permutation"):
        raise FoldwiseError(f"method={method!r} should be 'native' or 'permutation'.")
    values = {} if method == "permutation" else fits.run.record.get("importances") or _read_native_importances(fits)
    if method == "native" and not values:
        raise FoldwiseError(f"{fits.model.name} has no native importances. Use method='permutation'.")
    series = pd.Series(values or _compute_permutation_importances(fits), name="importance", dtype=float)
    table = series.sort_values(ascending=False).rename_axis("column").to_frame()
    table.attrs["method"] = "native" if values else "permutation"
    return table


def _read_native_importances(fits: ModelFits) -> dict[str, float]:
    """Return each column's fraction of the importances that the final fits' libraries report, if they do."""
    totals: dict[str, float] = defaultdict(float)
    for split in fits.final_splits:
        for model, *_ in fits.load_pipeline(split).fits:
            for head in model.heads:
                values = getattr(head.predictor, "compute_native_importances", lambda: None)()
                if values is None or not np.sum(values) > 0:
                    continue
                features = model.view.list_features(fits.get_frame(split, range(0)))
                # An estimator may have derived other features from its input.
                if len(values) == len(features):
                    for (name, _), fraction in zip(features, values / np.sum(values), strict=True):
                        totals[name] += fraction
    return {name: total / sum(totals.values()) for name, total in totals.items()}


def _compute_permutation_importances(fits: ModelFits) -> dict[str, float]:
    """Return how much worse the metric gets when a column of the held-out rows is shuffled (Breiman, 2001)."""
    by_fold = [_compute_fold_losses(fits, split) for split in fits.scored_splits]
    return pd.DataFrame(by_fold).mean().to_dict()


def _compute_fold_losses(fits: ModelFits, split: Split) -> dict[str, float]:
    competition, rows = fits.competition, split.valid_rows
    # A sample of rows would break up the queries of a ranking.
    rows = rows if competition.spec.query else take_rows(rows, sample_evenly(len(rows), _MAX_ROWS_PER_FOLD))
    valid, group_codes = fits.get_labeled_frame(split, rows), fits.read_group_codes(split, rows)
    frame, rng = valid.frame.in_memory(), np.random.default_rng(split.fold)

    def compute_loss(frame: Frame) -> float:
        score = score_held_out_rows(competition, valid.y_true, fits.predict(split, frame, group_codes), valid.metadata)
        return -score if competition.metric.higher_is_better else score

    def shuffle_column(name: str) -> Frame:
        column = replace(frame.columns[name], data=frame.values(name)[rng.permutation(len(frame))])
        return Frame(frame.columns | {name: column}, frame.rows)

    base_loss = compute_loss(frame)
    return {
        name: float(np.mean([compute_loss(shuffle_column(name)) for _ in range(_SHUFFLE_COUNT)]) - base_loss)
        for name in fits.list_features(frame)
    }
