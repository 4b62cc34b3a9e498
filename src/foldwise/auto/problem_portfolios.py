"""The changes that a problem type or a metric makes to the standard portfolio."""

from dataclasses import dataclass, field, replace

from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.recipes import WITHIN_QUERY_RECIPE
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.models.learners import LEARNERS
from foldwise.models.resource_estimates import count_outputs_per_target

# Under a median error, a regression predicts between the modes, so it adds little to models of the target's bins.
_UNBINNED_GAIN_FACTOR = 0.2


@dataclass(frozen=True)
class ModelEdit:
    """A variant of a standard model.

    Attributes:
        suffix: Appended to the model's name. If it is empty, the variant replaces the model.
        gain_factor: The factor on the model's expected gain.
        params: The learner's settings to override.
        features: The recipes to use in place of the model's, if any.
    """

    suffix: str = ""
    gain_factor: float = 1.0
    params: Settings = field(default_factory=dict)
    features: list[str] | None = None

    def apply_to_model(self, model: PortfolioModel) -> PortfolioModel:
        """Return the variant of `model`."""
        return replace(
            model,
            name=model.name + self.suffix,
            features=self.features or model.features,
            expected_gain=self.gain_factor * model.expected_gain,
            params=model.params | self.params,
            is_required=model.is_required and not self.suffix,
        )


_SQUARED: Settings = {"ranking_loss": "squared"}
_KAPLAN_MEIER: Settings = {"survival_loss": "kaplan_meier"}
_COX: Settings = {"survival_loss": "cox"}
# The regression on the events has little noise, so it keeps improving for several times the usual rounds.
_TWO_PART: Settings = {"survival_loss": "two_part", "learning_rate": 0.06}
_AFT: Settings = {"survival_loss": "aft"}

# By problem type, then by model. Models with different losses make less correlated errors than models with different
# seeds. The reference model is always a regression, whose loss curve is smooth enough to estimate rounds from.
_EDITS: dict[str | None, dict[str, list[ModelEdit]]] = {
    "ranking": {
        "auto_scout": [ModelEdit(params=_SQUARED)],
        "auto_boost": [ModelEdit("_squared", 0.6, _SQUARED)],
        "auto_boost_random": [ModelEdit("_squared", 1, _SQUARED)],
        "auto_boost_plain": [ModelEdit(params=_SQUARED)],
        "auto_catboost": [ModelEdit(params=_SQUARED)],
        "auto_catboost_categories": [ModelEdit(params=_SQUARED)],
        "auto_lightgbm": [ModelEdit("_xendcg", 1.2, {"objective": "rank_xendcg"})],
        "auto_linear": [ModelEdit("_query", 3, features=[WITHIN_QUERY_RECIPE])],
        "auto_mlp_plain": [ModelEdit("_query", 1.2, features=[WITHIN_QUERY_RECIPE])],
    },
    "survival": {
        "auto_scout": [ModelEdit(params=_KAPLAN_MEIER)],
        "auto_boost": [ModelEdit(params=_KAPLAN_MEIER), ModelEdit("_two_part", 1.2, _TWO_PART)],
        "auto_boost_random": [ModelEdit(params=_KAPLAN_MEIER), ModelEdit("_two_part", 0.5, _TWO_PART)],
        "auto_boost_shallow": [
            ModelEdit(params=_KAPLAN_MEIER),
            ModelEdit("_two_part", 3, _TWO_PART),
            ModelEdit("_aft", 0.6, _AFT),
        ],
        "auto_boost_plain": [ModelEdit(params=_COX)],
        "auto_linear": [ModelEdit("_cox", 1.5, _COX)],
        "auto_linear_firm": [ModelEdit("_aft", 1, _AFT)],
    },
}
# Exact medians suit a target with outliers or a spike, and Huber steps any other, so the blend gets both.
_ABSOLUTE_ERROR_EDITS = {
    "auto_boost": [ModelEdit("_median", 0.8, {"exact_median": True})],
    "auto_boost_plain": [ModelEdit(params={"exact_median": True})],
}


def adapt_portfolio(models: list[PortfolioModel], competition: Competition) -> list[PortfolioModel]:
    """Return `models` with the losses and variants that suit `competition`, without those that cannot be fitted."""
    metric, problem_type = competition.metric, competition.target.problem_type
    is_binned = metric.averages_by_median and count_outputs_per_target(competition) > 1
    edits = _EDITS.get(metric.problem_name, {})
    if metric.loss == "mae" and not metric.quantiles and not is_binned:
        edits = _ABSOLUTE_ERROR_EDITS
    adapted_models = []
    for model in models:
        learner = LEARNERS[model.kind].model_construct(**model.params)
        if competition.spec.weight and not learner.supports_weights:
            continue
        if "clip" not in problem_type.fit_options or metric.quantiles:
            model = replace(model, options={key: value for key, value in model.options.items() if key != "clip"})
        if is_binned and "multiclass" not in learner.tasks:
            model = replace(model, expected_gain=_UNBINNED_GAIN_FACTOR * model.expected_gain)
        model_edits = edits.get(model.name, [])
        if all(edit.suffix for edit in model_edits):
            adapted_models.append(model)
        adapted_models += [edit.apply_to_model(model) for edit in model_edits]
    return adapted_models
