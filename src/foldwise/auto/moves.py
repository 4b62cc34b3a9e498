"""The options of a model file that `auto` sets by itself: the refit on all rows, extra rows and pseudo-labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from foldwise.auto.many_classes import has_few_rows_per_class
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.portfolio import REFERENCE_MODEL, PortfolioModel
from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import compute_standard_error
from foldwise.config import Settings
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.models.learners import LEARNERS

_EXTRA_MODEL = f"{REFERENCE_MODEL.name}_extra"
_PSEUDO_LABEL_SUFFIX = "_pseudo"
# These predict from nearby rows, as boosters do. On a small table, a quarter more rows is worth more to them than the
# average of five fits.
_LOCAL_KINDS = ("knn", "kernel_svm", "extra_trees", "random_forest")
_MAX_REFIT_ROWS = 4_000
# Refits of this many seeds average out as much noise as the fold models do, and each has more rows.
_MIN_REFIT_SEED_COUNT = 3
# A Gaussian process gains at any size, unless its length scales are so uncertain that averaging them matters more.
_MIN_REFIT_ROWS_PER_COLUMN = 50
_MIN_COMPARED_MODEL_COUNT, _PSEUDO_LABEL_COPY_COUNT = 5, 2
# Fewer test rows for each labeled row add too little.
_MIN_TEST_ROW_RATIO = 0.2
_PSEUDO_LABEL_CONFIDENCE = 0.8
# Each fit first fits its source, and then has more rows.
_PSEUDO_LABEL_COST_RATIO = 3
_EXTRA_COST_RATIO = 2


@dataclass(frozen=True)
class Move:
    """A model `name` with `settings`, which are those of a finished model plus one option, and its duration."""

    name: str
    settings: Settings
    estimated_seconds: float


class MoveSelector:
    """Chooses options for the models of `catalog`, from the finished runs in `model_catalog`.

    An option that cross-validation can score is first tried on a copy of one model, and spreads only if that lowers the
    loss by over a standard error. The copy joins the blend either way, so the trial hides no selection from its score.
    """

    def __init__(self, catalog: Catalog, model_catalog: ModelCatalog) -> None:
        self._catalog, self._competition, self._runs = catalog, catalog.competition, model_catalog.runs
        self._estimate_seconds = model_catalog.estimate_seconds
        self._extra_setting = _find_extra_setting(catalog)
        self._can_pseudo_label = _can_pseudo_label(catalog.competition)
        self._trial_results: dict[str, bool] = {}

    def edit_model(self, model: PortfolioModel) -> PortfolioModel:
        """Return `model` with the refit and the extra rows, where they help."""
        if model.name == REFERENCE_MODEL.name:
            return model
        if _should_refit(model, self._competition):
            model = replace(model, options=model.options | {"refit": True})
        if self._extra_setting and self._has_passed_trial(_EXTRA_MODEL, REFERENCE_MODEL.name):
            row_factor = max(1.0, self._estimate_seconds(_EXTRA_MODEL) / self._estimate_seconds(REFERENCE_MODEL.name))
            model = replace(model, options=model.options | {"extra": self._extra_setting}, row_factor=row_factor)
        return model

    def propose_moves(self, remaining_seconds: float, started: set[str]) -> Iterator[Move]:
        """Yield the moves that can start now, most valuable first.

        Args:
            remaining_seconds: The time within which a move must finish.
            started: The names of the models that have started, whether or not they have finished.
        """
        for move in [*self._generate_extra_moves(), *self._generate_pseudo_label_moves(started)]:
            is_new = move.name not in started and not self._catalog.is_model(move.name)
            if is_new and move.estimated_seconds <= remaining_seconds:
                yield move

    def _generate_extra_moves(self) -> Iterator[Move]:
        if self._extra_setting and REFERENCE_MODEL.name in self._runs:
            yield self._copy_model(REFERENCE_MODEL.name, _EXTRA_MODEL, _EXTRA_COST_RATIO, extra=self._extra_setting)

    def _generate_pseudo_label_moves(self, started: set[str]) -> Iterator[Move]:
        """Yield copies of the best models, whose labels come from the very best."""
        copies = {name for name in started if name.startswith("auto_") and name.endswith(_PSEUDO_LABEL_SUFFIX)}
        names = [name for name in self._runs if name.startswith("auto_") and name not in copies]
        if not self._can_pseudo_label or len(names) < _MIN_COMPARED_MODEL_COUNT:
            return
        if len(copies) >= _PSEUDO_LABEL_COPY_COUNT:
            return
        if copies and not any(self._has_passed_trial(name, name.removesuffix(_PSEUDO_LABEL_SUFFIX)) for name in copies):
            return
        convert_to_error = self._competition.metric.convert_to_error
        parents = sorted(names, key=lambda name: convert_to_error(self._runs[name].score))[:_PSEUDO_LABEL_COPY_COUNT]
        for parent in parents:
            options = {"source": parents[0], "confidence": _PSEUDO_LABEL_CONFIDENCE}
            name = parent + _PSEUDO_LABEL_SUFFIX
            yield self._copy_model(parent, name, _PSEUDO_LABEL_COST_RATIO, pseudo_labels=options)

    def _copy_model(self, parent: str, name: str, cost_ratio: float, **options: Settings) -> Move:
        settings = self._catalog.models.read_settings(parent) | options
        return Move(name, settings, cost_ratio * self._estimate_seconds(parent))

    def _has_passed_trial(self, name: str, parent: str) -> bool:
        if name not in self._trial_results and name in self._runs and parent in self._runs:
            competition = self._competition
            row_indices, parent_losses = self._runs[parent].compute_mean_row_losses(competition)
            gains = parent_losses - self._runs[name].compute_mean_row_losses(competition)[1]
            standard_error = compute_standard_error(gains, competition.get_row_metadata(row_indices).queries)
            self._trial_results[name] = bool(gains.mean() > standard_error)
        return self._trial_results.get(name, False)


def _should_refit(model: PortfolioModel, competition: Competition) -> bool:
    """Return whether a fit of `model` on all rows is expected to predict better than the mean of its fold models."""
    if not competition.folds.is_cross_validated or competition.metric.problem_name or "train_share" in model.options:
        return False
    if model.options.get("seeds", 1) >= _MIN_REFIT_SEED_COUNT:
        return True
    row_count = competition.table.labeled_row_count
    if model.kind == "gaussian_process":
        return row_count >= _MIN_REFIT_ROWS_PER_COLUMN * len(competition.table.features)
    is_local = model.kind in _LOCAL_KINDS or LEARNERS[model.kind].round_type == "tree"
    return is_local and row_count <= _MAX_REFIT_ROWS


def _can_pseudo_label(competition: Competition) -> bool:
    """Return whether the test rows of `competition` could add much to what its labeled rows say about each class."""
    table = competition.table
    has_test_rows = len(table.test_frame) >= _MIN_TEST_ROW_RATIO * table.labeled_row_count
    return has_test_rows and has_few_rows_per_class(competition)


def _find_extra_setting(catalog: Catalog) -> Settings | None:
    """Return the `extra` of the first valid model of `catalog` that has one, such as the model that `init` wrote."""
    for name in catalog.model_names:
        try:
            if catalog.models.read_settings(name).get("extra") and (extra := catalog.models.get_model(name).spec.extra):
                return extra.model_dump(exclude_defaults=True)
        except FoldwiseError:
            continue
    return None
