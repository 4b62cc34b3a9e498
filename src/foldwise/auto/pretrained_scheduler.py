"""Choosing which pretrained models fit into a call of `auto`, and in which size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from foldwise.auto.budget import BudgetedConfig
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.pretrained_portfolio import PretrainedModel
from foldwise.auto.pretrained_weights import list_required_weights
from foldwise.auto.weights_downloader import WeightsDownloader
from foldwise.competition.competition import Competition
from foldwise.models.spec import Model

# The other models keep at least the rest of the workers, and of their time.
_MAX_WORKER_FRACTION = 0.5

AllocateBudget = Callable[[PortfolioModel, float], BudgetedConfig | None]


class PretrainedScheduler:
    """Sizes pretrained models for a call of `time_limit` seconds on `worker_count` workers, and fetches their weights.

    Args:
        competition: The source of the task, which selects a checkpoint.
        model_catalog: The recipes and the finished models.
        downloader: Gets the weights that are not on this machine.
        time_limit: The duration of the whole call.
        worker_count: The number of tasks that run at once.

    Attributes:
        models: The models to run, most valuable first.
        is_waiting: Whether a model could have started, had its download finished. The planner resets it.
    """

    def __init__(
        self,
        competition: Competition,
        model_catalog: ModelCatalog,
        downloader: WeightsDownloader,
        time_limit: float,
        worker_count: int,
    ) -> None:
        self._competition, self._model_catalog, self._downloader = competition, model_catalog, downloader
        self._time_limit, self._max_running_count = time_limit, max(1, int(_MAX_WORKER_FRACTION * worker_count))
        self._available_seconds = _MAX_WORKER_FRACTION * worker_count * time_limit
        self._running_names: set[str] = set()
        self._requested_names: set[str] = set()
        self.models: list[PretrainedModel] = []
        self.is_waiting = False

    def generate_configs(
        self, excluded_names: set[str], remaining_seconds: float, allocate_budget: AllocateBudget
    ) -> Iterator[tuple[str, BudgetedConfig]]:
        """Yield the name and the best feasible version of each model that can start now.

        Args:
            excluded_names: The models that have started, or that the user's files define.
            remaining_seconds: The time within which a model must finish.
            allocate_budget: Returns the configuration of a model that fits into some seconds, if any.
        """
        for model in self.models:
            if model.name in excluded_names or (model.parent and model.parent not in self._model_catalog.runs):
                continue
            # Every model is sized, even if it cannot start yet, so that its download starts early.
            config = self._select_config(model, min(remaining_seconds, self._available_seconds), allocate_budget)
            if config and len(self._running_names) < self._max_running_count:
                yield model.name, config

    def request_weights(self, model: Model) -> bool:
        """Return whether the weights of `model` are on this machine. Otherwise start to download them."""
        is_ready = True
        for weights in list_required_weights(model, self._competition):
            # After one request, a smaller version of the model is used only if it needs no other.
            if not weights.is_cached() and model.name not in self._requested_names:
                self._downloader.request_weights(weights, model.name)
            self.is_waiting |= self._downloader.is_pending(weights)
            is_ready &= weights.is_cached() and not self._downloader.is_pending(weights)
        if not is_ready:
            self._requested_names.add(model.name)
        return is_ready

    def list_skipped_names(self) -> list[str]:
        """Return the models that, if they have not started, lacked time as opposed to weights or embeddings."""
        return [model.name for model in self.models if not model.parent and model.name not in self._requested_names]

    def mark_started(self, name: str, estimated_seconds: float) -> None:
        """Record that the task `name`, which takes `estimated_seconds`, has started."""
        if any(model.name == name for model in self.models):
            self._running_names.add(name)
            self._available_seconds -= estimated_seconds

    def mark_finished(self, name: str) -> None:
        """Record that the task `name` has ended."""
        self._running_names.discard(name)

    def _select_config(
        self, model: PretrainedModel, remaining_seconds: float, allocate_budget: AllocateBudget
    ) -> BudgetedConfig | None:
        for version in model.versions:
            seconds = min(remaining_seconds, version.max_time_fraction * self._time_limit) - model.setup_seconds
            if seconds <= 0 or not (config := allocate_budget(version, seconds)):
                continue
            definition = self._model_catalog.create_model(model.name, config.settings)
            if self.request_weights(definition):
                return replace(config, estimated_seconds=config.estimated_seconds + model.setup_seconds)
            if any(map(self._downloader.is_pending, list_required_weights(definition, self._competition))):
                return None
        return None
