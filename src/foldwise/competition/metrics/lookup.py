"""Finding a metric by its name."""

import re
from pathlib import Path
from typing import cast

from foldwise.competition.metrics.base import METRICS, Metric, MetricContext
from foldwise.competition.metrics.custom import CustomMetric, CustomMetricSpec
from foldwise.competition.metrics.labels import Averaging, FScore
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.config.user_code import is_user_code
from foldwise.errors import FoldwiseError, suggest_name

_F_SCORE_PATTERN = re.compile(r"(precision|recall|f(\d+(?:\.\d+)?))(?:_(macro|weighted|micro|samples))?")
_F_SCORE_EXAMPLES = ["f2", "f1_macro", "f1_micro", "f1_samples", "f1_weighted"]
_NO_CONTEXT = MetricContext()


def get_builtin_metric(name: str, error_context: str = "metric", context: MetricContext | None = None) -> Metric:
    """Return the built-in metric called `name`, ignoring case.

    Args:
        name: The metric's name.
        error_context: The start of an error message.
        context: The competition's settings. Without them, the metric is neither adapted nor checked against them.
    """
    if is_user_code(name):
        raise FoldwiseError(f'{error_context}: write it as {{ use = "{name}", better = "lower", needs = "value" }}.')
    metric = _create_metric(name.lower())
    if not metric:
        examples = [valid_name.replace("@k", "@3") for valid_name in METRICS] + _F_SCORE_EXAMPLES
        raise FoldwiseError(f"{error_context}: {name!r} is not known. {suggest_name(name, examples)}")
    try:
        return metric.apply_context(context) if context else metric
    except ValueError as error:
        raise FoldwiseError(f"{error_context}: {metric.name} {error}.") from None


def resolve_metric(spec: CustomMetricSpec | str, directory: Path, context: MetricContext = _NO_CONTEXT) -> Metric:
    """Return the metric that `spec` names or defines for `context`. A custom one's file is relative to `directory`."""
    if isinstance(spec, str):
        metric = get_builtin_metric(spec, f"{COMPETITION_FILE}: metric", context)
    else:
        metric = CustomMetric(spec, directory, context)
    remedy = 'or a custom one with needs = "value"'
    if context.quantiles and not metric.quantiles:
        raise FoldwiseError(f"{COMPETITION_FILE}: quantiles needs the metric pinball {remedy}, not {metric.name}.")
    if context.has_events and metric.problem_name != "survival":
        raise FoldwiseError(f"{COMPETITION_FILE}: event needs the metric concordance {remedy}, not {metric.name}.")
    return metric


def _create_metric(name: str) -> Metric | None:
    if match := _F_SCORE_PATTERN.fullmatch(name):
        stem, beta, averaging = match.groups()
        f_score = cast(FScore, METRICS["f1" if beta else stem]())
        f_score.name, f_score.averaging = name, cast(Averaging, averaging or "default")
        if beta:
            f_score.recall_weight = float(beta) ** 2 / (1 + float(beta) ** 2)
        return f_score
    stem, at_sign, cutoff = name.partition("@")
    metric_class = METRICS.get(f"{stem}@k" if at_sign else stem)
    if not metric_class or (at_sign and not re.fullmatch(r"[1-9]\d*", cutoff)):
        return None
    metric = metric_class()
    if at_sign:
        metric.name, metric.top_k = name, int(cutoff)
    return metric
