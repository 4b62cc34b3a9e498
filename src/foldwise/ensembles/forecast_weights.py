"""Blend weights for a forecast, which is validated on only a few origins.

The errors at one origin are correlated across series and periods, so optimal weights overfit however many rows there
are, and a plain mean often beats them (Smith and Wallis, 2009). The weights are therefore shrunk towards the mean of
the members that validation cannot tell apart (Diebold and Shin, 2019).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from foldwise.competition.competition import Competition
from foldwise.competition.forecast.panel import Panel
from foldwise.competition.metrics import Metric
from foldwise.competition.split import SplitId
from foldwise.config import Settings
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.ensembles.objectives import BlendObjective, create_objective
from foldwise.ensembles.weighted import WeightedMethod
from foldwise.ensembles.weights import minimize_on_simplex
from foldwise.errors import FoldwiseError
from foldwise.features.new_data import NewData
from foldwise.models.run_record import RunDetails
from foldwise.storage.columns import Frame, to_index_array

_MAX_ROW_COUNT = 60_000
# Each band starts at this quantile of the horizons. The best method changes fastest at short horizons.
_BAND_QUANTILES = (0.15, 0.5)
_MIN_ROWS_PER_BAND = 100
_NOISE_RANGE = (0.002, 0.15)
_EXCESS_PENALTY = 60
_UNKNOWN_NOISE = 0.05
_RIVAL_COUNT = 5
_MIN_WEIGHT = 0.005
# Multiples of the noise: the excess loss that divides a prior weight by e, and the penalties on leaving the prior.
_PRIOR_TEMPERATURE, _PENALTY, _BAND_PENALTY = 2.5, 6.0, 20.0


@dataclass
class _HorizonWeights:
    """The fitted state.

    Attributes:
        horizons: The center of each band of horizons. Weights are interpolated between them.
        weights: The weights, with shape (targets, bands, members).
        panel: An empty panel, whose origins move with newer history.
    """

    horizons: np.ndarray
    weights: np.ndarray
    panel: Panel

    def update_history(self, new_data: NewData) -> None:
        """Count horizons from the end of the newer history in `new_data`."""
        if new_data.history is not None:
            self.panel = self.panel.with_history(new_data.history)


@dataclass(frozen=True)
class _Sample:
    """The members' `values` for the table `rows` of `competition`, in the output `columns` that share weights."""

    competition: Competition
    metric: Metric
    rows: np.ndarray
    values: np.ndarray
    columns: slice

    def select_rows(self, mask: np.ndarray) -> "_Sample":
        """Return the rows at which `mask` is true."""
        return replace(self, rows=self.rows[mask], values=self.values[:, mask])

    def fit_weights(self, prior: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return the best weights under `penalties` on their squared differences from `prior`."""
        weights = minimize_on_simplex(self._create_objective(), prior, penalties, tolerance=1e-6)
        weights[weights < min(_MIN_WEIGHT, weights.max())] = 0
        return weights / weights.sum()

    def compare_members(self, blocks: np.ndarray) -> tuple[np.ndarray, float]:
        """Return each member's relative excess over the best loss, and the standard error of a close rival's.

        Each row is in one of `blocks`, whose errors are taken to be independent.
        """
        labels, sizes = np.unique(blocks, return_counts=True)
        block_losses = np.nan_to_num([self.select_rows(blocks == label)._compute_losses() for label in labels])
        losses = np.average(block_losses, 0, sizes)
        best, *rivals = np.argsort(losses, kind="stable")[: _RIVAL_COUNT + 1]
        if not losses[best]:
            return losses.astype(bool).astype(np.float64), 0.0
        # A custom metric's loss is negative if higher is better.
        unit = abs(losses[best])
        relative_losses = (losses - losses[best]) / unit
        if len(labels) < 2 or not rivals:
            return relative_losses, _UNKNOWN_NOISE
        differences = (block_losses[:, rivals] - block_losses[:, [best]]) / unit
        variances = np.average(np.square(differences - relative_losses[rivals]), 0, sizes) / (len(labels) - 1)
        return relative_losses, float(np.clip(np.median(np.sqrt(variances)), *_NOISE_RANGE))

    def _compute_losses(self) -> list[float]:
        objective = self._create_objective()
        return [objective.compute_loss_and_gradient(weights)[0] for weights in np.eye(len(self.values))]

    def _create_objective(self) -> BlendObjective:
        y_true = self.competition.target.values[self.rows, self.columns]
        metadata = self.competition.get_row_metadata(self.rows)
        return create_objective(self.metric, self.values, y_true, metadata, requires_gradient=True)


class ForecastWeights(WeightedMethod):
    """Non-negative weights for a forecast, which change with the horizon and are robust to having few origins."""

    by_horizon: bool = True
    """Whether the weights may differ between short, medium and long horizons."""
    shrinkage: float = Field(1.0, ge=0)
    """The pull towards equal weights for the members that validation cannot tell apart. It is a multiple of the noise
    in their scores across origins and horizons."""

    reads_forecast_keys = True

    def fit(self, members: MemberPredictions, competition: Competition) -> Any:
        if not (forecast := competition.forecast):
            raise FoldwiseError("method='forecast_weights' needs a [forecast] table in competition.toml.")
        rows, positions = to_index_array(members.row_indices), np.arange(members.values.shape[1])
        if len(rows) > _MAX_ROW_COUNT:
            positions = np.sort(np.random.default_rng(0).choice(len(rows), _MAX_ROW_COUNT, replace=False))
        rows, values = rows[positions], members.values[:, positions]
        horizons = _read_horizons(competition, rows)
        bands = _assign_bands(horizons) if self.by_horizon else np.zeros(len(rows), np.int64)
        origins = competition.folds.fold_assignment[0, rows].astype(np.int64)
        weights = []
        for columns in self._list_target_slices(competition):
            sample = _Sample(competition, self._select_metric(competition), rows, values[:, :, columns], columns)
            weights.append(self._fit_bands(sample, origins, horizons, bands))
        centers = np.array([horizons[bands == band].mean() for band in np.unique(bands)])
        reader = forecast.create_history_reader(competition.target.names[0])
        empty_panel = Panel(forecast.layout, np.empty((len(forecast.layout.index), 0), np.float32), reader)
        return _HorizonWeights(centers, np.array(weights), empty_panel)

    def combine_predictions(self, state: Any, members: MemberPredictions, competition: Competition) -> np.ndarray:
        if members.raw_columns is None:
            horizons = _read_horizons(competition, to_index_array(members.row_indices))
        else:
            horizons = state.panel.layout.locate_rows(Frame(members.raw_columns, members.row_indices)).horizons
        blend = np.zeros(members.values.shape[1:])
        for weights, columns in zip(state.weights, self._list_target_slices(competition), strict=True):
            for member in np.flatnonzero(weights.any(axis=0)):
                row_weights = np.interp(horizons, state.horizons, weights[:, member])
                blend[:, columns] += row_weights[:, None] * members.values[member, :, columns]
        return blend

    def is_member_used(self, state: Any, member_index: int) -> bool:
        return bool(state.weights[:, :, member_index].any())

    def describe_state(self, state: Any) -> RunDetails:
        weighting: list[Settings] = [
            {"weights": bands.mean(axis=0).tolist(), "horizons": state.horizons.tolist(), "by_horizon": bands.tolist()}
            for bands in state.weights
        ]
        return {"weighting": weighting}

    def _fit_bands(
        self, sample: _Sample, origins: np.ndarray, horizons: np.ndarray, bands: np.ndarray
    ) -> list[np.ndarray]:
        """Return the weights for each of the `bands` of the rows of `sample`, which have `origins` and `horizons`."""
        thirds = np.searchsorted(np.quantile(horizons, (1 / 3, 2 / 3)), horizons)
        excess_losses, noise = sample.compare_members(3 * origins + thirds)
        noise *= self.shrinkage
        prior = np.exp(-excess_losses / max(_PRIOR_TEMPERATURE * noise, 1e-12))
        weights = sample.fit_weights(prior / prior.sum(), _PENALTY * noise * _compute_factors(excess_losses))
        if not bands.any():
            return [weights]
        band_weights = []
        for band in np.unique(bands):
            subset, band_origins = sample.select_rows(bands == band), origins[bands == band]
            # A band may be one holiday at one origin, so only agreement between origins counts as evidence.
            band_excess_losses, band_noise = subset.compare_members(band_origins)
            penalty = _BAND_PENALTY * max(noise, band_noise * self.shrinkage)
            # A member that is good overall or in this band may gain or lose weight in it.
            factors = _compute_factors(np.minimum(excess_losses, band_excess_losses))
            band_weights.append(subset.fit_weights(weights, penalty * factors))
        return band_weights


def _compute_factors(excess_losses: np.ndarray) -> np.ndarray:
    """Return a factor on each member's penalty. A poor member mostly gains by cancelling one origin's bias."""
    return 1 + _EXCESS_PENALTY * np.minimum(excess_losses, 1)


def _read_horizons(competition: Competition, rows: np.ndarray) -> np.ndarray:
    """Return the horizon of each of the table `rows`, which are all held out or all test rows."""
    assert competition.forecast
    if len(rows) and rows[0] >= competition.table.labeled_row_count:
        return competition.forecast.get_rows(SplitId("refit"), rows).horizons
    horizons = competition.get_row_metadata(rows).horizons
    assert horizons is not None
    return horizons


def _assign_bands(horizons: np.ndarray) -> np.ndarray:
    bands = np.searchsorted(np.quantile(horizons, _BAND_QUANTILES), horizons)
    counts = np.bincount(bands)
    return bands if counts[counts > 0].min() >= _MIN_ROWS_PER_BAND else np.zeros_like(bands)
