"""`boost` against LGBMRanker on a simulated learning-to-rank table, and blends under NDCG and concordance.

`ROWS` sets the number of training rows. Both learners start from the same floats in memory, use every core, and stop
early on the same validation queries. A duration includes binning and early stopping. The test queries only score.
"""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter

import lightgbm
import numpy as np

from benchmarks.measure import RUN_COUNT, measure_median_durations, print_table
from foldwise.competition.metrics import Metric, MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.ensembles.hill_climb import HillClimb
from foldwise.ensembles.objectives import create_objective
from foldwise.ensembles.weighted import WeightedMethod
from foldwise.ensembles.weights import OptimizedWeights
from foldwise.models import Examples, Job
from foldwise.models.learners.boost import Boost
from foldwise.storage.columns import Column, Frame
from foldwise.utils.system_resources import get_cpu_count

ROW_COUNT = int(os.environ.get("ROWS", 1_000_000))
COLUMN_COUNT, LATENT_COUNT, MEMBER_COUNT = 50, 12, 20
TOP_K = 10
# Shared by both learners. 63 leaves is `boost`'s default at this size.
LEARNING_RATE, LEAF_COUNT, MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 0.1, 63, 400, 50
NDCG = get_builtin_metric(f"ndcg@{TOP_K}", context=MetricContext(has_queries=True))


@dataclass(frozen=True)
class RankingTable:
    """Features with shape (rows, columns), and each row's relevance and query. A query's rows are adjacent."""

    x: np.ndarray
    relevances: np.ndarray
    queries: np.ndarray

    @property
    def metadata(self) -> RowMetadata:
        return RowMetadata.from_arrays(queries=self.queries)

    def create_frame(self) -> Frame:
        columns = {f"x{index}": Column.from_numbers(values) for index, values in enumerate(self.x.T)}
        return Frame(columns, range(len(self.x)))

    def compute_ndcg(self, scores: np.ndarray) -> float:
        return NDCG.compute_score(self.relevances[:, None], scores.reshape(-1, 1), self.metadata)


# Returns a function that scores a table's rows, and the best number of rounds.
RankerFit = tuple[Callable[[RankingTable], np.ndarray], int]


def run_benchmark(work_directory: Path) -> None:
    train = simulate_table(ROW_COUNT, seed=1)
    _compare_rankers(train, simulate_table(ROW_COUNT // 5, seed=2), simulate_table(ROW_COUNT // 2, seed=3))
    _time_blends(train)


def simulate_table(row_count: int, seed: int) -> RankingTable:
    """Return web-search-like rows: queries of 5 to 1,000 rows, and five grades of which 0 is the most frequent.

    Relevance is a nonlinear function of latent factors, whose weights depend on the query's intent. The features are
    noisy, correlated views of those factors, and are continuous, heavy-tailed, counts, sparse or constant in a query.
    """
    rng, model_rng = np.random.default_rng(seed), np.random.default_rng(0)
    sizes = rng.lognormal(4.2, 0.8, row_count // 5).clip(5, 1_000).astype(int)
    sizes = sizes[: np.searchsorted(np.cumsum(sizes), row_count) + 1]
    queries = np.repeat(np.arange(len(sizes)), sizes)[:row_count]
    intent, difficulty = rng.standard_normal((2, len(sizes)), np.float32)[:, queries]
    z = rng.standard_normal((LATENT_COUNT, row_count), np.float32)
    z += 0.5 * rng.standard_normal((LATENT_COUNT, len(sizes)), np.float32)[:, queries]
    utility = z[0] + np.where(intent > 0, z[1], 0.7 * z[2]) + 0.5 * z[3] * z[4] + np.sin(2 * z[5]) - 0.3 * z[6] ** 2
    utility += np.maximum(z[7], z[8]) * (z[9] > 0) + difficulty + rng.standard_normal(row_count, np.float32)
    relevances = np.digitize(utility, [0.2, 2.3, 4.2, 5.2]).astype(np.float64)

    transforms: list[Callable[[np.ndarray], np.ndarray]] = [
        np.positive,
        np.exp,
        lambda values: np.floor(np.exp(values)),
        partial(np.maximum, 0),
        np.tanh,
    ]
    x = np.empty((row_count, COLUMN_COUNT), np.float32, order="F")
    x[:, 0], x[:, 1] = intent, difficulty + rng.standard_normal(len(sizes))[queries]
    for index in range(2, COLUMN_COUNT):
        values = z[index % LATENT_COUNT] + 0.3 * z[model_rng.integers(LATENT_COUNT)]
        values += model_rng.uniform(0.3, 1.2) * rng.standard_normal(row_count, np.float32)
        x[:, index] = transforms[index % len(transforms)](values)
    return RankingTable(x, relevances, queries)


def fit_boost(train: RankingTable, valid: RankingTable, max_rounds: int) -> RankerFit:
    learner = Boost(learning_rate=LEARNING_RATE, leaves=LEAF_COUNT, patience=EARLY_STOPPING_ROUNDS)
    view = learner.view(frame := train.create_frame())
    view.fit(frame)
    train_set, eval_set = (
        Examples(view.apply(table.create_frame()), table.relevances, None, table.metadata) for table in (train, valid)
    )
    fit_context = Job("regression", 0, "rmse", 0, get_cpu_count(), native_loss="lambdarank", top_k=TOP_K)
    model = learner.fit_rounds(train_set, fit_context, max_rounds, eval_set)
    model.stop_at(round_count := int(np.argmin(model.curve)) + 1)
    return lambda table: model.predict(view.apply(table.create_frame())), round_count


def fit_lightgbm(train: RankingTable, valid: RankingTable, max_rounds: int) -> RankerFit:
    # It gets `boost`'s bins, column sample and sample of queries, which make it faster than its defaults.
    # LightGBM's manual recommends a truncation level of K + 3.
    ranker = lightgbm.LGBMRanker(
        n_estimators=max_rounds,
        learning_rate=LEARNING_RATE,
        num_leaves=LEAF_COUNT,
        min_child_samples=40,
        reg_lambda=2.0,
        max_bin=127,
        colsample_bytree=0.5,
        subsample=0.8,
        subsample_freq=1,
        bagging_by_query=True,
        lambdarank_truncation_level=TOP_K + 3,
        n_jobs=get_cpu_count(),
        random_state=0,
        verbose=-1,
    )
    ranker.fit(
        train.x,
        train.relevances,
        group=np.bincount(train.queries),
        eval_X=valid.x,
        eval_y=valid.relevances,
        eval_group=[np.bincount(valid.queries)],
        eval_at=[TOP_K],
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )
    return lambda table: np.asarray(ranker.booster_.predict(table.x)), ranker.best_iteration_


def _compare_rankers(train: RankingTable, valid: RankingTable, test: RankingTable) -> None:
    fit_functions = {"boost": fit_boost, "LGBMRanker": fit_lightgbm}
    durations: dict[str, list[float]] = {name: [] for name in fit_functions}
    fits = {}
    # A short fit loads the kernels, where a full warm-up run would double the benchmark's duration.
    for fit_ranker in fit_functions.values():
        fit_ranker(simulate_table(100_000, seed=4), simulate_table(1_000, seed=5), 2)
    for _ in range(RUN_COUNT):
        for name, fit_ranker in fit_functions.items():
            start_time = perf_counter()
            fits[name] = fit_ranker(train, valid, MAX_ROUNDS)
            durations[name].append(perf_counter() - start_time)
    medians = {name: statistics.median(values) for name, values in durations.items()}
    rows: list[list[object]] = []
    for name, (predict, round_count) in fits.items():
        score, ratio = test.compute_ndcg(predict(test)), medians[name] / medians["LGBMRanker"]
        rows.append([name, round_count, f"{score:.5f}", f"{medians[name]:.1f} s", f"{ratio:.2f}"])
    print(f"{ROW_COUNT:,} simulated rows, {train.queries[-1] + 1:,} queries, {COLUMN_COUNT} columns\n")
    print_table(["learner", "best round", f"test NDCG@{TOP_K}", "time", "ratio to LGBMRanker's time"], rows)


def _time_blends(table: RankingTable) -> None:
    rng = np.random.default_rng(0)
    risks = rng.standard_normal(ROW_COUNT)
    event_times, censoring_times = rng.exponential(np.exp(-risks)), rng.exponential(2, ROW_COUNT)
    concordance = get_builtin_metric("concordance", context=MetricContext(has_events=True))
    survival_metadata = RowMetadata.from_arrays(events=event_times <= censoring_times)
    rows = [
        *_time_blend_methods(NDCG, table.relevances, table.relevances, table.metadata),
        *_time_blend_methods(concordance, risks, np.minimum(event_times, censoring_times), survival_metadata),
    ]
    print_table(["metric", f"blend of {MEMBER_COUNT} simulated models", "time", "score", "best member's score"], rows)


def _time_blend_methods(metric: Metric, signal: np.ndarray, y: np.ndarray, metadata: RowMetadata) -> list[list[object]]:
    """Return a table row for each method, on members that are `signal` plus errors which correlate in families."""
    rng, y_true = np.random.default_rng(0), y[:, None]
    family_errors = rng.standard_normal((4, ROW_COUNT), np.float32)
    predictions = rng.standard_normal((MEMBER_COUNT, ROW_COUNT), np.float32)
    for index, noise in enumerate(predictions):
        predictions[index] = signal + rng.uniform(1, 2) * family_errors[index % 4] + rng.uniform(0.3, 1) * noise
    weights = {}

    def fit_weights(name: str, method: WeightedMethod) -> None:
        objective = create_objective(metric, predictions[..., None], y_true, metadata, method.requires_gradient)
        weights[name] = np.array(method.fit_weights(objective, ROW_COUNT)["weights"])

    methods = {"weights": OptimizedWeights(), "hill_climb": HillClimb()}
    durations = measure_median_durations({name: partial(fit_weights, name, method) for name, method in methods.items()})
    compute_score = metric.create_scorer(y_true, metadata)
    best_score = max(compute_score(member[:, None]) for member in predictions)
    scores = {name: compute_score((weights[name] @ predictions)[:, None]) for name in methods}
    return [
        [metric.name, name, f"{durations[name]:.1f} s", f"{scores[name]:.5f}", f"{best_score:.5f}"] for name in methods
    ]
