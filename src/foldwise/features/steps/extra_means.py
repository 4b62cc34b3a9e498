"""Target encoding from a labelled file other than the training file."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field, PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.errors import FoldwiseError
from foldwise.features.dataset import ExternalStep, StepContext
from foldwise.features.extra_rows import ExtraSource, load_extra_rows
from foldwise.features.step import Labels, Outputs, coded
from foldwise.features.steps.target_encoding import TargetEncode
from foldwise.storage.columns import Frame


class ExtraMean(ExternalStep):
    """Add the smoothed target mean of each value in another labelled file, as `COLUMN_extra_mean`.

    No training label is read. Rows that copy a training row, share its group or follow the first time fold are ignored.
    """

    file: str
    """The labelled file or a glob, relative to competition.toml."""
    rename: dict[str, str] = {}
    """The training file's name for each column that `file` names differently."""
    smoothing: float = Field(1.0, gt=0)
    """The weight, in rows, of the file's overall mean."""

    default_columns = ["category", "number"]
    by_level = True
    _source: ExtraSource = PrivateAttr()

    def attach_competition(self, competition: Competition) -> list[str]:
        self._source = ExtraSource.from_pattern(competition, self.file, self.rename, "file")
        return [self._source.key]

    def fit_and_transform(self, frame: Frame, context: StepContext) -> tuple[Any, Outputs]:
        competition, extra = context.datasets.competition, load_extra_rows(self._source, context.datasets)
        target, rows = competition.target, extra.select_independent_rows()
        if not len(rows):
            raise FoldwiseError(f"every row of {self.file} copies a training row, shares its group, or is too late.")
        # Levels that only the file has share the spare code, which new rows' unseen levels also get.
        columns = {
            name: replace(frame.columns[name], data=np.minimum(column.data, frame.columns[name].size, dtype=np.int32))
            for name, column in extra.compute_columns(frame.columns).items()
        }
        y_true = encode_one_hot(extra.y_true[rows], len(target.output_names)).astype(np.float64)
        labels = Labels(competition.metric.to_additive_scale(y_true), target.output_names, target.problem_type.task)
        state = self._create_encoder(self.columns).fit(Frame(columns, rows), labels)
        return state, self.transform(frame, state)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        outputs: Outputs = {}
        for name in self.columns:
            for output, values in self._create_encoder([name]).transform(frame.select([coded(name)]), state).items():
                outputs[f"{name}_extra_mean{output.removeprefix(f'{name}_te')}"] = values
        return outputs

    def _create_encoder(self, names: list[str]) -> TargetEncode:
        return TargetEncode(columns=names, smoothing=self.smoothing)
