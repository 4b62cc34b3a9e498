"""The portfolio for plain tables, which `benchmarks/portfolio/learn.py` selects from recorded runs and writes as data.

The method is TabRepo's (Salinas and Erickson, 2024): greedy forward selection by the gain of the blend.
"""

import math
import statistics
import tomllib
from collections.abc import Collection
from dataclasses import replace
from importlib import resources

from foldwise.auto.portfolio import SELECTED_FEATURES, PortfolioModel, has_long_text
from foldwise.auto.portfolio_entry import PortfolioEntry
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.schedule import get_family
from foldwise.competition.competition import Competition
from foldwise.models.learners.boosting import compute_default_leaf_count
from foldwise.models.resource_estimates import count_outputs_per_target

PORTFOLIO_FILE_NAME = "learned_portfolio.toml"
# The typical row count of each size of table.
REGIME_ROW_COUNTS = {"small": 1_200, "medium": 7_000, "large": 40_000}
# The hand-set gain of a model that is as useful as the median model of the learned portfolio.
_MEDIAN_HAND_SET_GAIN = 3


def select_regime(row_count: int, is_regression: bool) -> str:
    """Return the name of the regime for a table of `row_count` rows, whose target is numeric if `is_regression`."""
    size = min(REGIME_ROW_COUNTS, key=lambda name: abs(math.log(row_count / REGIME_ROW_COUNTS[name])))
    return f"{size}_{'regression' if is_regression else 'classification'}"


def is_plain_table(profile: DatasetProfile, competition: Competition) -> bool:
    """Return whether `competition`, which has `profile`, is of the kind that runs were recorded on."""
    metric = competition.metric
    has_special_loss = metric.problem_name or metric.quantiles or metric.averages_by_median
    depends_on_text = has_long_text(profile) or profile.has_predictive_pair
    return not (has_special_loss or profile.tables or profile.ratings_recipe or depends_on_text)


def build_learned_portfolio(
    standard_models: list[PortfolioModel],
    recipe_names: Collection[str],
    profile: DatasetProfile,
    competition: Competition,
) -> list[PortfolioModel]:
    """Return the learned models for `competition`, which has `profile`.

    They extend `standard_models`. Those of them that were never candidates, such as GPU models, are kept. A model
    whose recipes are not among `recipe_names` does not apply.
    """
    portfolio = tomllib.loads(resources.files("foldwise.auto").joinpath(PORTFOLIO_FILE_NAME).read_text("utf-8"))
    is_regression = not competition.target.problem_type.predicts_probabilities
    leaf_count = compute_default_leaf_count(profile.row_count, count_outputs_per_target(competition))
    gains = portfolio["gains"][select_regime(profile.row_count, is_regression)]
    entries = [PortfolioEntry(name, **portfolio["models"][name], gain=gain) for name, gain in gains.items()]
    models = [model for entry in entries if (model := entry.resolve_model(standard_models, leaf_count))]
    models = [model for model in models if set(model.features) <= {SELECTED_FEATURES, *recipe_names}]
    # Where a Gaussian process wins, it does so by a margin that half of the rows can keep.
    models = [replace(model, min_train_share=0.5) if model.kind == "gaussian_process" else model for model in models]
    # However large the table is, it gets the best booster and the best network, on a sample of its rows.
    for family in ("tree", "epoch"):
        if indices := [index for index, model in enumerate(models) if get_family(model.kind) == family]:
            index = max(indices, key=lambda index: models[index].expected_gain)
            models[index] = replace(models[index], is_required=True)
    scale = statistics.median(gains.values()) / _MEDIAN_HAND_SET_GAIN
    others = [model for model in standard_models if model.name.removeprefix("auto_") not in portfolio["candidates"]]
    return models + [replace(model, expected_gain=scale * model.expected_gain) for model in others]
