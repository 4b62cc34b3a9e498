import numpy as np
import polars as pl
import pytest
from forecast_helpers import create_forecast_competition

from foldwise import Workspace
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.ensembles.forecast_weights import ForecastWeights
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import to_index_array


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    train, test, _ = PanelSimulator(5, 6, horizon=20).simulate()
    return create_forecast_competition(tmp_path_factory.mktemp("blend"), train, test, id="id", metric="rmse")


def fit_weights(competition, compute_errors, **settings):
    """Return the weights by band for members whose errors are `compute_errors(horizons, folds, noise)`."""
    rows = to_index_array(competition.folds.get_oof_rows(0))
    noise = np.random.default_rng(0).normal(size=(3, len(rows)))
    errors = compute_errors(
        competition.get_row_metadata(rows).horizons, competition.folds.fold_assignment[0, rows], noise
    )
    members = MemberPredictions(competition.target.values[rows] + np.array(errors)[:, :, None], rows)
    return ForecastWeights(**settings).fit(members, competition).weights[0]


def test_fit_with_a_member_that_decays_weights_it_only_at_short_horizons(competition):
    def compute_errors(horizons, folds, noise):
        return [noise[0] * horizons / 8, noise[1], 5 * noise[2]]

    weights = fit_weights(competition, compute_errors)
    assert weights[0, 0] > weights[-1, 0] + 0.1
    assert weights[:, 2].max() < 0.05
    assert len(fit_weights(competition, compute_errors, by_horizon=False)) == 1


def test_fit_with_origins_that_disagree_stays_nearer_to_equal_weights(competition):
    def compute_errors(horizons, folds, noise):
        return [noise[0] + 1, noise[0] + 1 + np.where(folds == 0, -0.2, 0.1)]

    shrunk, unshrunk = (
        fit_weights(competition, compute_errors, by_horizon=False, shrinkage=value)[0, 0] for value in (1, 0)
    )
    assert 0.5 < shrunk < unshrunk - 0.1


def test_fit_without_forecast_raises(project):
    competition = project.write_competition().create_builder().competition
    with pytest.raises(FoldwiseError, match=r"needs a \[forecast\] table"):
        ForecastWeights().fit(MemberPredictions(np.zeros((2, 3, 1)), range(3)), competition)


def test_predict_with_newer_history_counts_horizons_from_its_end(project):
    simulator = PanelSimulator(5, 6, period_count=120, horizon=14, mean_sales=5_000, level_volatility=1.5)
    project.write_file("competition/competition.toml", simulator.write_files(project.root / "competition"))
    for kind in ("naive", "seasonal_naive"):
        project.write_model(kind, kind)
    project.write_ensemble("blend", "forecast_weights", shrinkage=0.02)
    train, test, _ = simulator.simulate()
    run, workspace = project.create_builder().require_run("blend"), Workspace(project.root)
    expected = run.read_test_predictions()[:, 0]
    assert np.ptp(run.record["weighting"][0]["by_horizon"], axis=0).min() > 0.005
    assert workspace.predict("blend", test)["sales"].to_numpy() == pytest.approx(expected, rel=1e-5)

    later = pl.col("date") + pl.duration(days=28)
    shifted = workspace.predict("blend", test.with_columns(later), history=train.tail(30 * 28).with_columns(later))
    assert shifted["sales"].to_numpy() == pytest.approx(expected, rel=1e-5)
