"""Other models and ensembles as inputs. The engine resolves and fits them, through the interfaces defined here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import Field

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split
from foldwise.config import NameList, Settings
from foldwise.features.step import Step
from foldwise.storage.columns import Column, Frame


@dataclass(frozen=True)
class RunReference:
    """A model or ensemble whose predictions another definition reads.

    Attributes:
        name: Its name, or a NAME@key reference.
        key: The hash of everything that determines its predictions before post-processing.
        source_files: The files that define it.
        definition: What `RunFitter` fits, or None for predictions that are only stored.
    """

    name: str
    key: str
    source_files: dict[Path, Settings | None]
    definition: Any


RunResolver = Callable[[str, str], RunReference]
"""Maps a name, and the location to cite in an error, to its reference."""


class RunReadingStep(Step):
    """A step whose settings name other runs, which the recipe loader resolves."""

    runs: NameList = Field(min_length=1)
    """The models or ensembles whose predictions to add."""


class RunPredictor(Protocol):
    """A model or ensemble that was fitted on one split. It is pickled."""

    def predict(self, frame: Frame, competition: Competition) -> np.ndarray:
        """Return predictions for `frame`, whose columns are named by their keys. `competition` gives the metric."""

    def iter_models(self) -> Iterator[Any]:
        """Yield every fitted model."""


class RunFitter(Protocol):
    """Fits a run on the training rows of a split. With `is_nested`, no other row's label has any effect."""

    def list_columns(self, run: RunReference, split: Split) -> dict[str, Column]:
        """Return the columns that the predictor of `run` for `split` reads, by key."""

    def fit_run(self, run: RunReference, split: Split, is_nested: bool = True) -> tuple[RunPredictor, np.ndarray]:
        """Return `run` fitted on `split`, and its predictions for every table row. Those of training rows are NaN."""

    def cross_fit_run(self, run: RunReference, split: Split, is_nested: bool = True) -> np.ndarray:
        """Return the predictions of `fit_run`, with those of each training row from a fit that excludes it."""
