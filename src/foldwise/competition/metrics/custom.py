"""The user's own metric."""

import ast
import inspect
from pathlib import Path
from typing import Any, Literal

import numpy as np

from foldwise.competition.metrics.base import Metric, MetricContext
from foldwise.competition.metrics.regression import Pinball
from foldwise.competition.metrics.survival import Concordance
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.config import Config
from foldwise.config.user_code import UserCode
from foldwise.errors import FoldwiseError

_DEFAULT_RANKING_CUTOFF = 30
# The parameter names that stand for a property of `RowMetadata`, and the setting that supplies it.
_METADATA_PARAMETERS = {
    "weights": ("score_weights", "`score_weight`"),
    "sample_weight": ("score_weights", "`score_weight`"),
    "score_weights": ("score_weights", "`score_weight`"),
    "queries": ("queries", "`query`"),
    "events": ("events", "`event`"),
    "groups": ("groups", "group validation"),
    "times": ("times", "time validation"),
}


class CustomMetricSpec(Config):
    """A custom metric, defined by a Python function."""

    use: str
    """`file.py:function`, which gets the true values, the predictions, and any columns that its parameters name."""
    better: Literal["lower", "higher"]
    """The direction in which the score improves."""
    needs: Literal["probability", "label", "value"]
    """The type of prediction that the function takes."""


class CustomMetric(Metric):
    """The user's function of the true values and the predictions. A single column is passed as a 1-D array.

    Each further parameter that has no default, or the default None, gets the metadata or the column of its name.
    """

    user_code: UserCode

    def __init__(self, spec: CustomMetricSpec, directory: Path, context: MetricContext) -> None:
        self.user_code = UserCode.resolve_reference(spec.use, directory, f"{COMPETITION_FILE}: metric.use")
        self.name = self.user_code.name
        self.higher_is_better = spec.better == "higher"
        self.prediction_type = spec.needs
        self.loss = "rmse" if spec.needs == "value" else "logloss"
        if spec.needs == "label":
            self.rule_type = "thresholds"
        elif spec.needs == "value" and context.quantiles:
            self._train_like(Pinball())
            self.quantiles = context.quantiles
        elif spec.needs == "value" and context.has_events:
            self._train_like(Concordance())
        elif spec.needs == "value" and context.has_queries:
            self.problem_name, self.native_losses = "ranking", ("lambdarank",)
            self.top_k = _DEFAULT_RANKING_CUTOFF

    @property
    def key(self) -> list[object]:
        key = [self.user_code.key, self.higher_is_better, self.prediction_type, *self.quantiles]
        return [*key, "optional inputs"] if self._has_optional_inputs() else key

    def list_column_parameters(self) -> dict[str, bool]:
        """Return the parameters that may name a column of the training file, and whether each is required."""
        parameters = self._list_parameters()
        return {
            name: is_required and name not in (*_METADATA_PARAMETERS, "quantiles")
            for name, is_required in parameters.items()
        }

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        arguments = [array[:, 0] if array.shape[1] == 1 else array for array in (y_true, y_pred)]
        keywords = {}
        for name, is_required in self._list_parameters().items():
            if (value := self._get_argument(name, metadata)) is not None:
                keywords[name] = value
            elif is_required:
                source = _METADATA_PARAMETERS[name][1] if name in _METADATA_PARAMETERS else "a column of that name"
                raise FoldwiseError(f"The metric {self.name} has the parameter {name!r}, which needs {source}.")
        return float(self.user_code.load()(*arguments, **keywords))

    def _train_like(self, metric: Metric) -> None:
        self.problem_name, self.native_losses, self.loss = metric.problem_name, metric.native_losses, metric.loss
        self.target_encoder, self.rule_type = metric.target_encoder, metric.rule_type

    def _get_argument(self, name: str, metadata: RowMetadata) -> Any:
        if name == "quantiles" and self.quantiles:
            return np.array(self.quantiles)
        values = getattr(metadata, _METADATA_PARAMETERS[name][0]) if name in _METADATA_PARAMETERS else None
        return metadata.get_column(name) if values is None else values

    def _list_parameters(self) -> dict[str, bool]:
        """Return the parameters to fill after the first two, and whether each is required."""
        parameters = list(inspect.signature(self.user_code.load()).parameters.values())[2:]
        return {
            parameter.name: parameter.default is parameter.empty
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            and (parameter.default is parameter.empty or parameter.default is None)
        }

    def _has_optional_inputs(self) -> bool:
        """Return whether a parameter with the default None may be filled, which release 0.1.0 never did.

        The file is parsed instead of run, since computing a key must not import the user's libraries.
        """
        for node in ast.parse(self.user_code.path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.name == self.name:
                parameters = node.args
                defaults: list[tuple[ast.arg, ast.expr | None]] = [
                    *zip(reversed(parameters.args[2:]), reversed(parameters.defaults), strict=False),
                    *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
                ]
                names = {arg.arg for arg, value in defaults if isinstance(value, ast.Constant) and value.value is None}
                # These need a newer setting, which changes the key by itself.
                return bool(names - {"weights", "sample_weight", "score_weights", "queries", "events", "quantiles"})
        return False
