"""A configuration in the learned portfolio, which is data, and its resolution to a model for one dataset."""

from dataclasses import dataclass, field, replace

from foldwise.auto.portfolio import PortfolioModel
from foldwise.config import Settings


@dataclass(frozen=True)
class PortfolioEntry:
    """Changes to a standard model, whose settings depend on the table's shape, or a model of its own.

    Attributes:
        name: The model's name, without the prefix "auto_".
        base: The standard model that it changes. By default it is `name`.
        kind: The learner of a model that has no base.
        features: The recipes to use in place of the base's.
        params: The learner's settings to override.
        options: Other top-level settings to override.
        leaf_factor: If set, a booster's `leaves` as a multiple of the default for the table.
        epoch_scale: As for `PortfolioModel`. By default it is the base's.
        max_time_fraction: The largest fraction of the time limit that it may take. By default it is the base's.
        gain: The mean fall in the blend's normalized loss when it was selected.
    """

    name: str
    base: str = ""
    kind: str = ""
    features: list[str] = field(default_factory=list)
    params: Settings = field(default_factory=dict)
    options: Settings = field(default_factory=dict)
    leaf_factor: float = 0.0
    epoch_scale: float = 0.0
    max_time_fraction: float = 0.0
    gain: float = 0.0

    def resolve_model(self, standard_models: list[PortfolioModel], default_leaf_count: int) -> PortfolioModel | None:
        """Return the model for a table with `default_leaf_count`, or None if its `standard_models` lack the base."""
        base_name = f"auto_{self.base or self.name}"
        base = next((model for model in standard_models if model.name == base_name), None)
        if self.kind:
            base = PortfolioModel(base_name, self.kind, self.features, self.gain)
        if base is None:
            return None
        params = base.params | self.params
        if self.leaf_factor:
            params["leaves"] = max(2, round(self.leaf_factor * default_leaf_count))
        return replace(
            base,
            name=f"auto_{self.name}",
            features=self.features or base.features,
            expected_gain=self.gain,
            max_time_fraction=self.max_time_fraction or base.max_time_fraction,
            epoch_scale=self.epoch_scale or base.epoch_scale,
            params=params,
            options=base.options | self.options,
            is_required=base.is_required and not self.base,
        )
