"""The nested predictions of a workspace's models and ensembles, to which a blend on a small table is fitted."""

import logging

from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.engine.catalog import Catalog
from foldwise.ensembles.cross_fit_plans import MAX_SMALL_TABLE_ROWS, create_outside_plan
from foldwise.ensembles.member_predictions import MemberPredictionStore
from foldwise.ensembles.spec import Ensemble
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.execution.executor import Executor
from foldwise.features.dataset import DatasetBuilder
from foldwise.models.imported import IMPORTED_KIND
from foldwise.models.nested_predictions import load_nested_predictions
from foldwise.models.nested_splits import can_nest_folds, get_group_rows
from foldwise.models.run_history import is_run_reference
from foldwise.models.runs import Run

logger = logging.getLogger(__name__)


class NestedPredictionLoader:
    """Provides, for each fold group, predictions for all held-out rows by fits that did not train on that group.

    Args:
        catalog: The definitions, whose runs must be stored.
        datasets: Builds the features of the nested splits.
        executor: Runs the fits.
    """

    def __init__(self, catalog: Catalog, datasets: DatasetBuilder, executor: Executor) -> None:
        self._catalog, self._competition = catalog, catalog.competition
        self._datasets, self._executor = datasets, executor
        self._predictions_by_key: dict[str, list[OutOfFoldPredictions]] = {}

    def load_member_stores(self, ensemble: Ensemble) -> list[MemberPredictionStore]:
        """Return the predictions of the members of `ensemble` for each fold group, or none if it cannot be nested."""
        if not can_nest_folds(self._competition, MAX_SMALL_TABLE_ROWS) or not self._can_refit_members(ensemble):
            return []
        try:
            return self._create_stores(ensemble)
        except FoldwiseError as error:
            raise_if_fatal(error)
            logger.warning(f"{ensemble.name} is cross-fitted within each fold, since a nested fit failed: {error}")
            return []

    def _can_refit_members(self, ensemble: Ensemble) -> bool:
        return ensemble.method.nested and all(map(self._can_refit, ensemble.members))

    def _can_refit(self, name: str) -> bool:
        if is_run_reference(name):
            return False
        if self._catalog.is_model(name):
            return self._get_run(name).record["kind"] != IMPORTED_KIND
        return self._can_refit_members(self._catalog.get_ensemble(name))

    def _get_run(self, name: str) -> Run:
        run = self._catalog.find_run(name)
        assert run
        return run

    def _create_stores(self, ensemble: Ensemble) -> list[MemberPredictionStore]:
        names = ensemble.sort_members({name: self._get_run(name).key for name in ensemble.members})
        by_group = zip(*map(self._load_predictions, names), strict=True)
        return [MemberPredictionStore(list(members), self._competition) for members in by_group]

    def _load_predictions(self, name: str) -> list[OutOfFoldPredictions]:
        run = self._get_run(name)
        if run.key not in self._predictions_by_key:
            if self._catalog.is_model(name):
                model = self._catalog.models.get_model(name)
                predictions = load_nested_predictions(model, run, self._competition, self._datasets, self._executor)
            else:
                predictions = self._predict_with_ensemble(self._catalog.get_ensemble(name), run)
            self._predictions_by_key[run.key] = predictions
        return self._predictions_by_key[run.key]

    def _predict_with_ensemble(self, ensemble: Ensemble, run: Run) -> list[OutOfFoldPredictions]:
        competition, own_oof, predictions = self._competition, run.read_oof(self._competition, unprocessed=True), []
        for group, store in enumerate(self._create_stores(ensemble)):
            plan = create_outside_plan(competition, store, group)
            oof = ensemble.method.predict_held_out(plan, competition, self._executor, f"ensemble {ensemble.name}")
            for repeat in range(store.repeat_count):
                rows = get_group_rows(competition.folds, repeat, group)
                oof[repeat, rows] = own_oof[repeat, rows]
            predictions.append(oof)
        return predictions
