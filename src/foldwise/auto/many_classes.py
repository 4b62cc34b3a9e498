"""The portfolio for a target of many classes with few rows each.

Trees cannot fit so many classes with so few rows, and a booster's cost grows with its outputs. Models that share a
covariance or a metric between classes can. The blend's pool then scales their probabilities.
"""

from dataclasses import replace

from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.models.learners import LEARNERS

_MIN_CLASS_COUNT = 20
_MAX_ROWS_PER_CLASS = 25
# A row is a large part of its class, so the fit on all rows is clearly better than those of the folds.
_REFIT: Settings = {"refit": True}
# The standard models follow the specialized ones, except for extra trees, which are the most unlike them.
_STANDARD_GAIN_FACTOR = 0.1


def has_few_rows_per_class(competition: Competition) -> bool:
    """Return whether the target of `competition` has many classes, with few labeled rows for each on average."""
    target = competition.target
    if not target.problem_type.has_class_outputs or competition.forecast:
        return False
    class_count = len(target.classes)
    return class_count >= _MIN_CLASS_COUNT and competition.table.labeled_row_count <= _MAX_ROWS_PER_CLASS * class_count


def adapt_to_many_classes(models: list[PortfolioModel], profile: DatasetProfile) -> list[PortfolioModel]:
    """Return the specialized models for `profile`, then those of `models` that are not boosted or one-vs-rest."""
    standard_models = [
        model
        if model.kind == "extra_trees"
        else replace(model, expected_gain=_STANDARD_GAIN_FACTOR * model.expected_gain)
        for model in models
        if _fits_classes_jointly(model)
    ]
    return standard_models if profile.is_text_only else [*_build_specialized_models(), *standard_models]


def _fits_classes_jointly(model: PortfolioModel) -> bool:
    learner = LEARNERS[model.kind].model_construct(**model.params)
    return learner.round_type != "tree" and "multiclass" in learner.tasks


def _build_specialized_models() -> list[PortfolioModel]:
    def create_model(name: str, kind: str, recipe: str, gain: float, **params: object) -> PortfolioModel:
        return PortfolioModel(f"auto_{name}", kind, [recipe], gain, 0.4, params, _REFIT)

    return [
        create_model("discriminant", "linear_discriminant", "auto_smooth", 20),
        create_model("discriminant_ranks", "linear_discriminant", "auto_ranks", 16),
        create_model("discriminant_plain", "linear_discriminant", BASE_RECIPE, 12),
        create_model("discriminant_weak", "linear_discriminant", "auto_smooth", 10, shrinkage=0.03),
        create_model("discriminant_firm", "linear_discriminant", "auto_smooth", 10, shrinkage=0.6),
        create_model("logistic_weak", "logistic", "auto_smooth", 12, C=10.0),
        create_model("process_few_steps", "gaussian_process", "auto_smooth", 12, steps=10),
        create_model("process_manhattan", "gaussian_process", BASE_RECIPE, 8, steps=10, distance="manhattan"),
    ]
