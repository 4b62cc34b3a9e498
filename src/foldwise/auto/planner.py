"""Choosing the next task for an idle worker: the feature search, the user's models, the portfolio, then variants."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.auto import tasks
from foldwise.auto.budget import BudgetedConfig
from foldwise.auto.feature_candidates import FeatureCandidateGenerator
from foldwise.auto.feature_search import FeatureSearch
from foldwise.auto.learned_portfolio import build_learned_portfolio, is_plain_table
from foldwise.auto.many_classes import adapt_to_many_classes, has_few_rows_per_class
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.moves import MoveSelector
from foldwise.auto.planner_base import SAFETY_FACTOR, BasePlanner, PlannedTask, SizedModel
from foldwise.auto.portfolio import REFERENCE_MODEL, SELECTED_FEATURES, PortfolioModel, build_portfolio
from foldwise.auto.pretrained_portfolio import PretrainedModel, build_tabicl_models
from foldwise.auto.pretrained_text import PretrainedTextPortfolio
from foldwise.auto.problem_portfolios import adapt_portfolio
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.racing import can_race_models
from foldwise.auto.recipes import TREES_RECIPE, build_standard_recipes
from foldwise.auto.schedule import ScheduleItem, order_items
from foldwise.auto.state import AutoState
from foldwise.auto.table_portfolio import adapt_to_side_tables
from foldwise.auto.variants import bag_model, has_shorter_training, scale_up_model
from foldwise.auto.wide_portfolio import build_wide_portfolio, build_wide_recipes, is_wide_table
from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.models.resource_estimates import count_outputs_per_target
from foldwise.models.runs import Run
from foldwise.utils.gpu import Device

_SCREENING_TASK_NAME = "feature screening"
_FEATURE_SEARCH_TIME_FRACTION = 0.3
_FIRST_CANDIDATE_TIME_FRACTION = 0.25
_MIN_SCALED_WEIGHT = 0.1


class Planner(BasePlanner):
    """The planner for a table with the given `profile`. The other arguments are as for `BasePlanner`."""

    def __init__(
        self,
        builder: Builder,
        location: tasks.WorkspaceLocation,
        model_catalog: ModelCatalog,
        state: AutoState,
        profile: DatasetProfile,
        time_limit: float,
        thread_count: int,
        worker_count: int = 1,
    ) -> None:
        super().__init__(builder, location, model_catalog, state, time_limit, thread_count, worker_count)
        self._profile, competition = profile, builder.competition
        self._moves = MoveSelector(builder.catalog, model_catalog)
        self._running_search_tasks: set[str] = set()
        self._is_learned = self._searches_features = False
        is_regression = not competition.target.problem_type.predicts_probabilities
        if is_wide_table(profile):
            model_catalog.recipe_candidates |= build_wide_recipes(profile)
            self._search = FeatureSearch(competition, model_catalog, state)
            self._portfolio = adapt_portfolio(build_wide_portfolio(profile, is_regression), competition)
            return
        output_count = len(competition.target.output_names)
        model_catalog.recipe_candidates |= build_standard_recipes(profile, output_count)
        self._search = FeatureSearch(competition, model_catalog, state)
        self._search.add_candidates(list(FeatureCandidateGenerator(profile, output_count).generate_from_profile()))
        class_count = 1 if competition.metric.quantiles else count_outputs_per_target(competition)
        models = build_portfolio(profile, is_regression, class_count, competition.folds.is_temporal)
        has_many_classes = has_few_rows_per_class(competition)
        self._is_learned = is_plain_table(profile, competition) and not has_many_classes
        if self._is_learned:
            models = build_learned_portfolio(models, model_catalog.recipe_candidates, profile, competition)
        # With several threads, the other folds would run at the same time as the first.
        self._can_race = self._is_learned and thread_count == 1 and can_race_models(competition)
        models = adapt_to_side_tables([REFERENCE_MODEL, *models], profile, output_count)
        self._reference_model, *self._portfolio = adapt_portfolio(models, competition)
        if has_many_classes:
            self._portfolio = adapt_to_many_classes(self._portfolio, profile)
        self._searches_features = not profile.is_text_only and not has_many_classes

    @property
    def has_blocked_models(self) -> bool:
        return bool(self._running_search_tasks)

    def mark_finished(self, task: PlannedTask) -> None:
        self._running_search_tasks.discard(task.name)
        super().mark_finished(task)

    def _build_pretrained_models(self, device: Device) -> list[PretrainedModel]:
        texts = PretrainedTextPortfolio(self._profile, self._competition)
        # Recipes are built on this machine, whereas the GPU may be a cluster's.
        models = texts.build_embedding_models("cpu" if self._location.cluster_address else device)
        self._model_catalog.recipe_candidates |= texts.recipes
        models += texts.build_transformer_models(device)
        return models + build_tabicl_models(self._profile, self._competition, device)

    def _generate_tasks(self, remaining_seconds: float, weights: dict[str, float]) -> Iterator[PlannedTask]:
        for task in self._generate_search_tasks(remaining_seconds):
            self._running_search_tasks.add(task.name)
            # Other models wait for the search, so its tasks must not be skipped for a busy GPU.
            yield replace(task, uses_gpu=False)
        for move in self._moves.propose_moves(remaining_seconds, self._started_names):
            yield self._create_fit_task(move.name, BudgetedConfig(move.settings, move.estimated_seconds))
        yield from self._generate_user_model_tasks(remaining_seconds)
        yield from self._generate_pretrained_tasks(remaining_seconds)
        models = self._portfolio
        if self._running_search_tasks:
            models = [model for model in models if SELECTED_FEATURES not in model.features]
        yield from self._generate_portfolio_tasks(models, remaining_seconds, weights)
        if not self._running_search_tasks:
            yield from self._generate_scaled_tasks(remaining_seconds, weights)
            yield from self._generate_nested_tasks(remaining_seconds)
            yield from self._generate_variant_tasks(self._portfolio, remaining_seconds, weights)

    def _order_models(
        self, models: list[SizedModel], remaining_seconds: float, weights: dict[str, float]
    ) -> list[SizedModel]:
        if not self._is_learned:
            return super()._order_models(models, remaining_seconds, weights)
        models_by_item = {
            ScheduleItem(model.name, model.kind, model.expected_gain, config.estimated_seconds): (model, config)
            for model, config in models
        }
        runs = self._model_catalog.runs
        member_weights = [(runs[name].record["kind"], weight) for name, weight in weights.items() if name in runs]
        limits = remaining_seconds, self._time_limit, self._worker_count
        defers_boosters = REFERENCE_MODEL.name in self._running_search_tasks
        items = order_items(list(models_by_item), member_weights, *limits, defers_boosters)
        return [models_by_item[item] for item in items]

    def _generate_scaled_tasks(self, remaining_seconds: float, weights: dict[str, float]) -> Iterator[PlannedTask]:
        """Yield a bagged, then a larger version of each model with much weight in the blend, if the time allows."""
        if self.nested_fits.is_active:
            return
        family_weights = {model.name: self._sum_family_weights(model, weights) for model in self._portfolio}
        parents = [model for model in self._portfolio if family_weights[model.name] >= _MIN_SCALED_WEIGHT]
        parents.sort(key=lambda model: -family_weights[model.name])
        for enlarge_model, parent in itertools.product((bag_model, scale_up_model), parents):
            model, parent_run = enlarge_model(parent), self._model_catalog.runs.get(parent.name)
            if not model or not parent_run or model.name in self._started_names or self._catalog.is_model(model.name):
                continue
            config = self._allocate_budget(model, remaining_seconds)
            if config and not has_shorter_training(config.settings, self._catalog.models.read_settings(parent.name)):
                yield self._create_fit_task(model.name, config, is_raced=True)

    def _generate_search_tasks(self, remaining_seconds: float) -> Iterator[PlannedTask]:
        """Yield the reference model, then the residual screen, then the reference model with each candidate."""
        name = REFERENCE_MODEL.name
        if name not in self._started_names and self._searches_features:
            if name in self._user_models:
                yield self._create_fit_task(name, BudgetedConfig(self._catalog.models.read_settings(name), 0))
            elif config := self._allocate_budget(self._reference_model, remaining_seconds):
                yield self._create_fit_task(name, config)
        if not (run := self._model_catalog.runs.get(name)):
            return
        if _SCREENING_TASK_NAME not in self._started_names:
            screen = partial(tasks.screen_features, self._location, self._profile, run.key, 0.03 * self._time_limit)
            yield PlannedTask(_SCREENING_TASK_NAME, screen, self._search.add_candidates)
        search_seconds = remaining_seconds - SAFETY_FACTOR * (1 - _FEATURE_SEARCH_TIME_FRACTION) * self._time_limit
        while self._search.pending_candidates:
            candidate = self._search.pending_candidates.pop(0)
            settings = self._catalog.models.read_settings(name) | {"features": [TREES_RECIPE, candidate.name]}
            config = self._estimate_runtime(settings, settings["features"])
            # Under a short limit, start-up and the reference model can use all of the search's time.
            is_first = not any(started.endswith("_scout") for started in self._started_names - {name})
            first_seconds = min(_FIRST_CANDIDATE_TIME_FRACTION * self._time_limit, remaining_seconds / 2)
            if config.estimated_seconds <= max(search_seconds, first_seconds if is_first else 0):
                should_save = partial(self._search.evaluate_candidate, candidate, run)
                yield self._create_fit_task(f"{candidate.name}_scout", config, should_save)
            else:
                self._search.skip_evaluation(candidate)

    def _generate_nested_tasks(self, remaining_seconds: float) -> Iterator[PlannedTask]:
        for name in self.nested_fits.list_pending_models(self._model_catalog.runs, remaining_seconds):
            if (task_name := f"the nested fits of {name}") not in self._started_names:
                settings = self._catalog.models.read_settings(name)
                function = partial(tasks.fit_nested_splits, self._location, name, settings, {})
                yield PlannedTask(task_name, function, partial(self._handle_nested_result, name, lambda _: None))

    def _allocate_budget(self, model: PortfolioModel, remaining_seconds: float) -> BudgetedConfig | None:
        features = []
        for name in model.features:
            features += self._search.selected_recipes if name == SELECTED_FEATURES else [name]
        return super()._allocate_budget(self._moves.edit_model(replace(model, features=features)), remaining_seconds)

    def _record_measurements(self, name: str, config: BudgetedConfig, run: Run) -> None:
        if name == REFERENCE_MODEL.name:
            self._state.pace = _measure_total_step_size(run, config.settings)


def _measure_total_step_size(reference_run: Run, settings: Settings) -> float:
    """Return the best number of rounds times the learning rate, extrapolated to training on all rows."""
    params, best_rounds = settings["params"], float(np.mean(list(reference_run.record["rounds"].values())))
    # A best round near the limit means that the optimum lies beyond it.
    factor = 2 if best_rounds > 0.9 * params["rounds"] else 1
    return max(2.0, factor * best_rounds * params["learning_rate"] / settings.get("train_share", 1) ** 0.3)
