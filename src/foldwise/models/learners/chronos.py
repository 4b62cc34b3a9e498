"""The learner that forecasts with a pretrained Chronos model."""

import math
from typing import ClassVar

from pydantic import Field

from foldwise.config import Settings
from foldwise.models.forecasting.chronos import PERIODS_PER_PASS, ChronosMethod
from foldwise.models.forecasting.predictor import ForecastMethod
from foldwise.models.learner import Job
from foldwise.models.learners.forecasts import PanelLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.models.torch_learner import PretrainedLearner

SMALL_MODEL, TINY_MODEL = "amazon/chronos-bolt-small", "amazon/chronos-bolt-tiny"

_PERIODS_PER_TOKEN = 16
# A hole costs as much as a value, and the refit's series are longer than a fold's.
_PERIODS_PER_ROW = 1.5
# The separator and the decoder's one position cost as much as this many tokens of context.
_EXTRA_TOKEN_COUNT = 2.5
# Any other model is assumed to cost as much as the small one.
_SECONDS_PER_TOKEN = {SMALL_MODEL: 8e-4, TINY_MODEL: 1.6e-4}
_GPU_SPEEDUP = 100
_QUANTILE_PATH_COUNT = 9
_LIBRARY_BYTES = 8e8


class Chronos(PretrainedLearner, PanelLearner):
    """Zero-shot forecasts of each series from a pretrained Chronos model. Requires the `chronos` extra.

    It forecasts 0 where a known column marks periods that were always 0, such as closed days. It reads no other.
    """

    model: str = SMALL_MODEL
    """The Hugging Face name of a Chronos model that predicts quantiles, such as Chronos-Bolt or Chronos-2."""
    history: int = Field(512, ge=1)
    """The number of latest periods to read. The duration is proportional to it. Chronos-Bolt reads up to 2,048."""

    libraries = ("torch", "chronos", "transformers", "scipy")
    extra = "chronos"
    search_space: ClassVar[Settings] = {"params.history": [64, 128, 256, 512, 1_024, 2_048]}

    def create_method(self, fit_context: Job) -> ForecastMethod:
        import torch

        # The model runs when the fit predicts, which is after `fit` has returned.
        torch.set_num_threads(fit_context.threads)
        return ChronosMethod(self.fetch_weights("regression"), self.device, self.history)

    def estimate_memory(self, shape: DataShape) -> float:
        return _LIBRARY_BYTES + super().estimate_memory(shape)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        context_length = min(_PERIODS_PER_ROW * shape.train_row_count / shape.series_count, self.history)
        token_count = 0.0
        for index in range(math.ceil(shape.horizon / PERIODS_PER_PASS)):
            path_count = _QUANTILE_PATH_COUNT if index and shape.class_count > 1 else 1
            period_count = context_length + index * PERIODS_PER_PASS
            token_count += path_count * (period_count / _PERIODS_PER_TOKEN + _EXTRA_TOKEN_COUNT)
        seconds = shape.series_count * token_count * _SECONDS_PER_TOKEN.get(self.model, _SECONDS_PER_TOKEN[SMALL_MODEL])
        panel_seconds = super().estimate_runtime(shape).fixed_seconds
        return RuntimeEstimate(panel_seconds + seconds / (_GPU_SPEEDUP if self.uses_gpu else 1))
