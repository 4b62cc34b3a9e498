"""`foldwise search`: sampling random sets of crosses, and selecting the crosses that improve an ensemble."""

import itertools
import logging
import math
import random
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from foldwise.config import Config
from foldwise.config.toml_files import format_toml, read_text
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Row
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import DeadlineExceededError, check_deadline
from foldwise.features.column_selection import select_columns
from foldwise.features.steps.crosses import list_column_combinations
from foldwise.search.cross_evaluator import Cross, CrossEvaluator
from foldwise.storage.atomic import write_text
from foldwise.storage.keys import compute_key
from foldwise.storage.store import read_record, write_record
from foldwise.utils.progress import track_progress

logger = logging.getLogger(__name__)

# The batch size is fixed, so that the result does not depend on the number of cores.
_SETS_PER_ROUND = 4
_BLEND_WEIGHTS = (0.25, 0.5, 0.75, 1.0)
# Among many candidates, some false positives pass on the selection rows. Few also pass on the confirmation rows.
_SELECTION_Z_THRESHOLD, _CONFIRMATION_Z_THRESHOLD = 2.0, 2.5


class CrossSamplingConfig(Config):
    """How sets of crosses are sampled. It is hashed into the search's key: mark new fields `ADDED_AFTER_RELEASE`."""

    columns: list[str]
    """Names, glob patterns or roles of the columns to cross. Only category columns are used."""
    crosses: int = 8
    """The number of crosses in a set."""
    order: int = 2
    """The number of columns in a cross."""
    seed: int = 0
    """The seed for shuffling the crosses."""


@dataclass
class SearchState:
    """The progress of a search. The field names are the keys of `runs/searches/KEY.json`.

    Attributes:
        drawn: The number of sets sampled.
        tried: The number of candidate models evaluated, for sets and for their single crosses.
        kept: For each selected cross, its columns ("cross"), its model's "name" and blend "weight", and the fall in
            loss on the confirmation rows ("gain").
    """

    drawn: int = 0
    tried: int = 0
    kept: list[dict[str, Any]] = field(default_factory=list)

    @property
    def selected_crosses(self) -> list[Cross]:
        return [tuple(entry["cross"]) for entry in self.kept]

    def to_records(self) -> list[Row]:
        """Return a row of the command's output for each selected cross."""
        return [{"name": item["name"], "adds": " & ".join(item["cross"]), "gain": item["gain"]} for item in self.kept]


class InteractionSearch:
    """Greedy forward selection of crosses, which resumes from its stored state.

    Each selected cross gives a model with that cross and all earlier ones. Candidates are compared with the ensemble
    of those models and the original one.

    Args:
        builder: The workspace.
        recipe: The name of the recipe whose columns are crossed.
        model: The name of the model that evaluates the crosses.
        sampling: How sets of crosses are sampled.
    """

    def __init__(self, builder: Builder, recipe: str, model: str, sampling: CrossSamplingConfig) -> None:
        self._builder, self._sampling = builder, sampling
        self._recipe_name, self._model_name = recipe, model
        # Without this, the error for an unknown recipe would name the model's file.
        builder.catalog.recipes.get_recipe(recipe)
        settings = builder.catalog.models.read_settings(model) | {"features": recipe}
        self._model = builder.catalog.models.create_model(model, settings)
        self._key = compute_key(self._model.key, sampling.dump_key_settings())
        self._state_path = builder.competition.store.get_result_directory("searches", self._key).with_suffix(".json")

    def run_search(self, set_count: int | None, time_limit: float | None) -> SearchState:
        """Search until `set_count` sets have been sampled over all calls, or for `time_limit` seconds.

        With neither, sample every cross once.
        """
        deadline = time.time() + time_limit if time_limit else None
        with self._builder.competition.store.acquire_lock(self._key):
            self._state = self._load_state()
            try:
                self._run_rounds(set_count, deadline)
            except DeadlineExceededError:
                self._state = self._load_state()
        state = self._state
        logger.info(f"Sampled {state.drawn} sets, evaluated {state.tried} candidates and selected {len(state.kept)}.")
        return state

    def _load_state(self) -> SearchState:
        return SearchState(**read_record(self._state_path)) if self._state_path.exists() else SearchState()

    def _run_rounds(self, set_count: int | None, deadline: float | None) -> None:
        """Store the state only after whole rounds, so that a resumed search ends as an uninterrupted one would."""
        builder, state = self._builder, self._state
        self._evaluator = CrossEvaluator(self._model, builder.competition, builder.datasets, builder.executor, deadline)
        crosses = self._list_crosses()
        self._restore_ensemble()
        if set_count is None and deadline is None:
            set_count = math.ceil(len(crosses) / self._sampling.crosses)
        pending = itertools.islice(self._sample_cross_sets(crosses), state.drawn, set_count)
        for cross_sets in track_progress(iter(lambda: list(itertools.islice(pending, _SETS_PER_ROUND)), []), "search"):
            check_deadline(deadline)
            previous_count = len(state.kept)
            self._evaluate_cross_sets(cross_sets)
            for count, entry in enumerate(state.kept[previous_count:], previous_count + 1):
                entry["name"] = self._write_model_files(state.selected_crosses[:count])
                logger.info(f"Wrote the model {entry['name']}, which adds the cross {' & '.join(entry['cross'])}.")
            state.drawn += len(cross_sets)
            write_record(self._state_path, asdict(state))

    def _restore_ensemble(self) -> None:
        crosses = self._state.selected_crosses
        self._ensemble, *additions = self._evaluator.predict([crosses[:count] for count in range(len(crosses) + 1)])
        for entry, predictions in zip(self._state.kept, additions, strict=True):
            self._ensemble = self._blend_predictions(predictions, entry["weight"])

    def _list_crosses(self) -> list[Cross]:
        columns, order = self._evaluator.columns, self._sampling.order
        names = [name for name in select_columns(self._sampling.columns, columns) if columns[name].role == "category"]
        if len(names) < order:
            raise FoldwiseError(
                f"A search with order={order} needs {order} category columns, but the recipe {self._recipe_name!r} has "
                f"{len(names)}. The steps `bins` and `as_category` convert numeric columns to categories."
            )
        return [tuple(cross) for cross in list_column_combinations(names, order)]

    def _sample_cross_sets(self, crosses: list[Cross]) -> Iterator[list[Cross]]:
        """Yield sets without end. Each epoch shuffles `crosses` and partitions them, so that none is left out."""
        rng, set_size = random.Random(self._sampling.seed), self._sampling.crosses
        while True:
            shuffled = sorted(crosses, key=lambda _: rng.random())
            yield from (shuffled[start : start + set_size] for start in range(0, len(crosses), set_size))

    def _evaluate_cross_sets(self, cross_sets: list[list[Cross]]) -> None:
        """Find the sets that improve the ensemble, and then test each of their crosses alone."""
        selected = self._state.selected_crosses
        new_sets = [[cross for cross in crosses if cross not in selected] for crosses in cross_sets]
        improving_sets = self._select_improving_sets([crosses for crosses in new_sets if crosses])
        candidates = dict.fromkeys(itertools.chain.from_iterable(improving_sets))
        for (cross,) in self._select_improving_sets([[cross] for cross in candidates]):
            self._add_cross_if_significant(cross)

    def _select_improving_sets(self, cross_sets: list[list[Cross]]) -> list[list[Cross]]:
        """Return those of `cross_sets` that significantly improve the ensemble on the selection rows, best first."""
        self._state.tried += len(cross_sets)
        losses, is_selection_row = self._evaluator.compute_row_losses(self._ensemble), self._evaluator.selection_mask
        candidates = self._evaluator.predict([self._state.selected_crosses + crosses for crosses in cross_sets])
        gains = [(losses - self._find_best_blend(predictions)[1])[is_selection_row] for predictions in candidates]
        ranked = sorted(zip(gains, cross_sets, strict=True), key=lambda pair: -pair[0].mean())
        return [crosses for row_gains, crosses in ranked if _compute_z_score(row_gains) > _SELECTION_Z_THRESHOLD]

    def _add_cross_if_significant(self, cross: Cross) -> None:
        """Select `cross` if its total gain and its interaction gain are significant on both halves of the rows."""
        evaluator, is_selection_row = self._evaluator, self._evaluator.selection_mask
        (predictions,) = evaluator.predict([[*self._state.selected_crosses, cross]])
        weight, blend_losses = self._find_best_blend(predictions)
        gains = evaluator.compute_row_losses(self._ensemble) - blend_losses
        halves = [(is_selection_row, _SELECTION_Z_THRESHOLD), (~is_selection_row, _CONFIRMATION_Z_THRESHOLD)]
        for mask, threshold in halves:
            if _compute_z_score(gains[mask]) <= threshold:
                return
            if _compute_z_score(evaluator.compute_interaction_gains(self._ensemble, predictions, mask)) <= threshold:
                return
        self._ensemble = self._blend_predictions(predictions, weight)
        confirmed_gain = float(gains[~is_selection_row].mean())
        self._state.kept.append({"cross": list(cross), "weight": weight, "gain": confirmed_gain})

    def _write_model_files(self, crosses: list[Cross]) -> str:
        """Write a recipe with `crosses` and a model on it, and return their name.

        The name is the first that is unused, or whose files an interrupted search wrote with the same contents.
        """
        catalog = self._builder.catalog
        recipe = {"base": self._recipe_name, "step": [{"use": "cross", "sets": [list(cross) for cross in crosses]}]}
        for name in (f"{self._model_name}_search{number}" for number in itertools.count(1)):
            model = {"extends": self._model_name, "features": name, "tried": self._state.tried}
            files = {
                catalog.recipes.directory.get_file_path(name): format_toml(recipe),
                catalog.models.config_directory.get_file_path(name): format_toml(model),
            }
            has_conflict = any(path.exists() and read_text(path) != text for path, text in files.items())
            if not has_conflict and not catalog.ensembles.config_directory.get_file_path(name).exists():
                break
        for path, text in files.items():
            write_text(path, text)
        return name

    def _blend_predictions(self, predictions: np.ndarray, weight: float) -> np.ndarray:
        return (1 - weight) * self._ensemble + weight * predictions

    def _find_best_blend(self, predictions: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the best weight for `predictions` on the selection rows, and each held-out row's loss with it."""
        compute_losses = self._evaluator.compute_row_losses
        blends = [(weight, compute_losses(self._blend_predictions(predictions, weight))) for weight in _BLEND_WEIGHTS]
        return min(blends, key=lambda blend: blend[1][self._evaluator.selection_mask].mean())


def _compute_z_score(gains: np.ndarray) -> float:
    """Return the mean of `gains` divided by its standard error."""
    std = gains.std()
    return float(gains.mean() / std * np.sqrt(len(gains))) if std else 0.0
