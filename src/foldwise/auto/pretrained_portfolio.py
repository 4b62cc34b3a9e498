"""The pretrained models that `auto` may add, each in versions of decreasing cost."""

import importlib.util
from dataclasses import dataclass

from foldwise.auto.forecast_recipes import KNOWN_RECIPE
from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.recipes import TREES_RECIPE
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.models.learners.chronos import SMALL_MODEL, TINY_MODEL
from foldwise.models.learners.tabicl import TabIcl
from foldwise.utils.gpu import Device

# By the module that an extra installs, the seconds to import it.
IMPORT_SECONDS = {"chronos": 6.0, "sentence_transformers": 8.0, "tabicl": 4.0, "transformers": 6.0}

# Each is a model and its context length.
_CHRONOS_VERSIONS = [(SMALL_MODEL, 512), (TINY_MODEL, 512), (TINY_MODEL, 256)]
_CHRONOS_TIME_FRACTION = 0.5
_TABICL_MEMBER_COUNTS = (8, 4, 2, 1)
_TABICL_TIME_FRACTION = 0.6
# With a smaller fraction of the rows in its context, it would fall behind the models that train on all.
_MIN_CONTEXT_FRACTION = 0.5


@dataclass(frozen=True)
class PretrainedModel:
    """A model that depends on pretrained weights.

    Attributes:
        versions: Its configurations, best first. They have the same name, and at most one is run.
        setup_seconds: The duration of its imports and of any embedding, which its learner's estimate leaves out.
        parent: The model that must have finished, because it computes the embeddings that this one reads.
    """

    versions: list[PortfolioModel]
    setup_seconds: float
    parent: str = ""

    @property
    def name(self) -> str:
        return self.versions[0].name


def is_installed(module_name: str) -> bool:
    """Return whether torch and `module_name` are installed, without importing them."""
    return all(map(importlib.util.find_spec, ("torch", module_name)))


def get_device_settings(device: Device) -> Settings:
    """Return the settings of a step or learner that runs on `device`, without a default."""
    return {"device": device} if device == "gpu" else {}


def build_chronos_models(device: Device) -> list[PretrainedModel]:
    """Return the Chronos model of a forecast on `device`, if its extra is installed."""
    if not is_installed("chronos"):
        return []
    versions = []
    for name, period_count in _CHRONOS_VERSIONS:
        params = {"model": name, "history": period_count} | get_device_settings(device)
        versions.append(PortfolioModel("auto_chronos", "chronos", [KNOWN_RECIPE], 0, _CHRONOS_TIME_FRACTION, params))
    return [PretrainedModel(versions, IMPORT_SECONDS["chronos"])]


def build_tabicl_models(profile: DatasetProfile, competition: Competition, device: Device) -> list[PretrainedModel]:
    """Return the TabICL model on `device`, if its extra is installed and it suits `competition` and its `profile`."""
    max_row_count = TabIcl(device=device).max_row_count / _MIN_CONTEXT_FRACTION
    is_plain = not (profile.is_text_only or profile.ratings_recipe or competition.metric.averages_by_median)
    if not is_installed("tabicl") or not is_plain or competition.spec.weight or profile.row_count > max_row_count:
        return []
    # A context of all rows predicts better than the folds' do, and the test rows then need only one pass.
    can_refit = competition.folds.is_cross_validated and not competition.metric.problem_name
    options: Settings = {"refit": True} if can_refit else {}
    versions = []
    for member_count in _TABICL_MEMBER_COUNTS:
        params = {"members": member_count} | get_device_settings(device)
        versions.append(
            PortfolioModel("auto_tabicl", "tabicl", [TREES_RECIPE], 0, _TABICL_TIME_FRACTION, params, options)
        )
    return [PretrainedModel(versions, IMPORT_SECONDS["tabicl"])]
