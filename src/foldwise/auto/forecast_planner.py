"""Choosing the next task for a forecast: the naive forecasts, the user's models, the portfolio, then variants."""

from collections.abc import Iterator

from foldwise.auto import tasks
from foldwise.auto.forecast_portfolio import NAIVE_KINDS, VARIED_KINDS, build_forecast_portfolio
from foldwise.auto.forecast_profile import ForecastProfile
from foldwise.auto.forecast_recipes import KNOWN_RECIPE, build_forecast_recipes
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner_base import BasePlanner, PlannedTask
from foldwise.auto.pretrained_portfolio import PretrainedModel, build_chronos_models
from foldwise.auto.profile import BASE_RECIPE
from foldwise.auto.state import AutoState
from foldwise.engine.builder import Builder
from foldwise.utils.gpu import Device


class ForecastPlanner(BasePlanner):
    """The planner for a forecast with the given `profile`. The other arguments are as for `BasePlanner`."""

    max_model_count = 30

    def __init__(
        self,
        builder: Builder,
        location: tasks.WorkspaceLocation,
        model_catalog: ModelCatalog,
        state: AutoState,
        profile: ForecastProfile,
        time_limit: float,
        thread_count: int,
        worker_count: int = 1,
    ) -> None:
        super().__init__(builder, location, model_catalog, state, time_limit, thread_count, worker_count)
        forecast = builder.competition.forecast
        assert forecast
        recipes = build_forecast_recipes(profile, forecast)
        # The base recipe's size stands in for that of a user's recipe.
        model_catalog.recipe_candidates |= recipes | {BASE_RECIPE: recipes[KNOWN_RECIPE]}
        # The user's own naive models, such as those that `init` writes, need no copy.
        runs = model_catalog.runs.values()
        fitted_kinds = {run.record["kind"] for run in runs if run.record["kind"] in NAIVE_KINDS}
        models = build_forecast_portfolio(profile, builder.competition)
        self._portfolio = [model for model in models if model.kind not in fitted_kinds]

    def _build_pretrained_models(self, device: Device) -> list[PretrainedModel]:
        return build_chronos_models(device)

    def _generate_tasks(self, remaining_seconds: float, weights: dict[str, float]) -> Iterator[PlannedTask]:
        naive_models = [model for model in self._portfolio if model.kind == "naive"]
        yield from self._generate_portfolio_tasks(naive_models, remaining_seconds, weights)
        yield from self._generate_user_model_tasks(remaining_seconds)
        yield from self._generate_portfolio_tasks(self._portfolio, remaining_seconds, weights)
        # Chronos rarely improves the blend, so it must not take time from the portfolio.
        yield from self._generate_pretrained_tasks(remaining_seconds)
        parents = [model for model in self._portfolio if model.kind in VARIED_KINDS]
        yield from self._generate_variant_tasks(parents, remaining_seconds, weights)
