"""The settings under [estimator] in a model file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from foldwise.config import Config
from foldwise.utils.gpu import Device


class EstimatorOptions(Config):
    """How an estimator that is named by import path, or is in the user's file, is fitted."""

    input: Literal["table", "strings", "matrix"] | None = None
    """`table` is a pandas frame of the unscaled columns, and `matrix` is imputed, scaled and one-hot encoded. `strings`
    is the table with dtype `object` for categories. By default an estimator that can read a table gets one."""
    eval_share: float | None = Field(None, ge=0, lt=1)
    """The fraction of each fold's training rows to pass to `fit` as an evaluation set. The default is 0.1 for an
    estimator that stops early on one, and otherwise 0."""
    device: Device | None = None
    """With `gpu`, fits run one at a time, on a machine that has a GPU. By default the estimator's parameters decide."""
    in_context: bool | None = None
    """Whether the estimator predicts from its training rows with fixed weights, so that a fit stores only those rows.
    By default this holds for TabICL's and TabPFN's estimators, and if one of the next four keys is set."""
    context_rows: int | None = Field(None, ge=2)
    """The most training rows that an in-context estimator gets. More are sampled down, stratified."""
    context_columns: int | None = Field(None, ge=1)
    """The most columns that it gets. Of more, each fit selects those that explain most of its targets."""
    context_classes: int | None = Field(None, ge=2)
    """The most classes that it gets. More are divided into groups, each of which is fitted against the rest."""
    checkpoint: str | None = None
    """A file, relative to competition.toml, to pass as its `model_path`. It is part of the key and of a bundle."""

    @property
    def has_context_settings(self) -> bool:
        return any((self.context_rows, self.context_columns, self.context_classes, self.checkpoint))

    @model_validator(mode="after")
    def _check_context_settings(self) -> Self:
        if self.in_context is False and self.has_context_settings:
            raise ValueError("in_context=false excludes context_rows, context_columns, context_classes and checkpoint.")
        return self


# What release 0.1.0 gave every estimator.
RELEASED_OPTIONS = EstimatorOptions.model_construct(input="matrix", eval_share=0.0, in_context=False)
