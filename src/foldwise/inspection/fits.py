"""The stored fits of a model, with the rows that they were fitted to and predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldwise.competition.split import Split
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.views import Table
from foldwise.models.calibration import Calibrator
from foldwise.models.cross_validation import ensure_fitted_models
from foldwise.models.fit_inputs import format_fit_name, get_final_split_ids, get_per_column, get_refit_id, get_seeds
from foldwise.models.fitted_model import FittedModel
from foldwise.models.imported import IMPORTED_KIND
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.runs import FITS_DIRECTORY
from foldwise.models.target_offsets import select_feature_columns
from foldwise.notebook.results import ResultFrames
from foldwise.prediction.pipelines import SplitPipeline
from foldwise.storage.columns import Frame, RowIndices, to_numpy_index

ROW_PARTS = ("train", "valid", "test")


class ModelFits:
    """The fits of the model `name`, which `builder` runs if it has no current run.

    Attributes:
        scored_splits: The folds of the first repeat, whose held-out rows are each predicted once.
        final_splits: The splits whose fits predict the test rows.
        splits: The folds of every repeat, then the refit if there is one.
    """

    def __init__(self, builder: Builder, name: str) -> None:
        builder.catalog.validate_names([name])
        if not builder.catalog.is_model(name):
            raise FoldwiseError(f"{name} is not a model, so it has no learner to inspect. Name one of its members.")
        self._builder, self.competition, self.model = (
            builder,
            builder.competition,
            builder.catalog.models.get_model(name),
        )
        if self.model.spec.kind == IMPORTED_KIND:
            raise FoldwiseError(f"{name} was imported, so it has no fitted model.")
        self.run, folds = builder.require_run(name), self.competition.folds
        self.scored_splits = folds.splits[: folds.fold_count]
        self.final_splits = list(map(folds.get_split, get_final_split_ids(self.model.spec, self.competition)))
        has_refit = get_refit_id(self.model.spec, self.competition) is not None
        self.splits = folds.splits + (self.final_splits if has_refit else [])
        self._pipelines: dict[Split, SplitPipeline] = {}

    def load_pipeline(self, split: Split) -> SplitPipeline:
        """Return the fits on `split`, fitting them again if their files were deleted."""
        if split not in self._pipelines:
            builder, model, directory = self._builder, self.model, self.run.directory / FITS_DIRECTORY
            # This imports the user's code, whose classes the pickles may refer to.
            model.learner_factory.create_learner().prepare()
            if not directory.is_dir():
                ensure_fitted_models(model, self.run, self.competition, builder.datasets, builder.executor)
            paths = [directory / f"{format_fit_name(split, seed)}.model" for seed in get_seeds(model.spec, split)]
            calibrators = self.run.record.get("calibrators")
            calibrator = Calibrator(**calibrators[split.name]) if calibrators else None
            self._pipelines[split] = SplitPipeline(
                {}, get_per_column(model, builder.datasets, split), paths, calibrator
            )
        return self._pipelines[split]

    def get_rows(self, split: Split, part: str) -> RowIndices:
        """Return the table rows of `split` in `part`, which is one of `ROW_PARTS`."""
        if part not in ROW_PARTS:
            raise FoldwiseError(f"part={part!r} should be one of {format_names(ROW_PARTS)}.")
        if part == "train":
            return self._builder.datasets.get_dataset(self.model.recipe, split).filter_training_rows(split.train_rows)
        if part == "test" and self.competition.folds.is_temporal and split.kind != "refit":
            raise FoldwiseError("Under time validation, only the refit has test rows.")
        return split.valid_rows if part == "valid" else self.competition.table.test_frame.rows

    def get_frame(self, split: Split, row_indices: RowIndices) -> Frame:
        """Return the columns that the fits on `split` read, at the table rows `row_indices`."""
        frame = self._builder.datasets.get_dataset(self.model.recipe, split).get_frame(row_indices)
        return frame.select(name for name in frame.columns if name != self.competition.spec.query)

    def get_labeled_frame(self, split: Split, row_indices: RowIndices) -> LabeledFrame:
        """Return `get_frame(split, row_indices)` with its labels."""
        return LabeledFrame.from_competition(self.competition, self.get_frame(split, row_indices))

    def list_features(self, frame: Frame) -> list[str]:
        """Return the columns of `frame` that the learner gets, which excludes offsets and scales."""
        return select_feature_columns(frame, self.model.spec).names()

    def read_group_codes(self, split: Split, row_indices: RowIndices) -> np.ndarray | None:
        """Return the code of the model's `per` column in `split` for each of `row_indices`, if it has one."""
        column = self.load_pipeline(split).per_column
        return column.read(to_numpy_index(row_indices)) if column else None

    def predict(self, split: Split, frame: Frame, group_codes: np.ndarray | None) -> np.ndarray:
        """Return the predictions of `split` for `frame` and its `group_codes`, before any post-processing."""
        return self.load_pipeline(split).predict(frame, group_codes, self.competition.metric)

    def list_fits(self) -> list["Fit"]:
        """Return every fit, by split, then by seed, then by `per` group."""
        fits = []
        for split in self.splits:
            pipeline = self.load_pipeline(split)
            repeat, fold = (None, None) if split.kind == "refit" else (split.repeat, split.fold)
            for seed, (global_model, *groups) in zip(get_seeds(self.model.spec, split), pipeline.fits, strict=True):
                fits.append(Fit(repeat, fold, seed, None, self, split, global_model))
                for code, group_model in groups if pipeline.per_column else []:
                    label = pipeline.per_column.labels()[code]  # type: ignore[union-attr]
                    fits.append(Fit(repeat, fold, seed, label, self, split, group_model))
        return fits


@dataclass
class Fit:
    """One fitted model.

    Attributes:
        repeat: The repeat of the validation, or None for the refit on all rows.
        fold: The fold that was held out, or None for the refit.
        seed: The model's seed.
        group: The value of the model's `per` column that it was fitted to, or None if it is of all rows.
    """

    repeat: int | None
    fold: int | None
    seed: int
    group: str | None
    _fits: ModelFits
    _split: Split
    _fitted_model: FittedModel

    def __repr__(self) -> str:
        group = "" if self.group is None else f", group={self.group!r}"
        return f"Fit(repeat={self.repeat}, fold={self.fold}, seed={self.seed}{group})"

    @cached_property
    def models(self) -> list[Any]:
        """The library's own object for each target, quantile or one-vs-rest class, with the columns' names."""
        predictors = [head.predictor for head in self._fitted_model.heads]
        return [
            predictor.create_named_model(self.feature_names) if hasattr(predictor, "create_named_model") else predictor
            for predictor in predictors
        ]

    @property
    def model(self) -> Any:
        """The only element of `models`."""
        if len(self.models) > 1:
            raise FoldwiseError(f"This fit has {len(self.models)} models, one for each output. Use `models`.")
        return self.models[0]

    @cached_property
    def feature_names(self) -> list[str]:
        """The name of each column of the learner's input. A one-hot column is named `COLUMN=LEVEL`."""
        features = self._fitted_model.view.list_features(self._fits.get_frame(self._split, range(0)))
        return [feature_name for _, feature_name in features]

    def encode_rows(self, part: str = "valid") -> Any:
        """Return the rows of `part`, which is "train", "valid" or "test", as the input that `model` takes.

        A dense input is a pandas frame with the columns of `model`.
        """
        rows = self._fits.get_rows(self._split, part)
        x = self._fitted_model.view.apply(self._fits.get_frame(self._split, rows))
        matrix = x.matrix if isinstance(x, Table) else x
        if not isinstance(matrix, np.ndarray | pd.DataFrame):
            return matrix
        index = ResultFrames(self._fits.competition).build_row_index(rows)
        if isinstance(matrix, pd.DataFrame):
            return matrix.set_axis(index)
        # A library may have had to respell the names.
        names = getattr(self.models[0], "feature_name", lambda: getattr(self.models[0], "feature_names", None))()
        table = pd.DataFrame(matrix, index, names or self.feature_names or None)
        return table.astype(dict.fromkeys(table.columns[x.categorical], np.int32)) if isinstance(x, Table) else table
