"""Computing candidate features on a sample of the main rows, and discarding those that no model could use."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldwise.auto.residuals import compute_residuals
from foldwise.auto.stepwise_screen import StepwiseScreener, compute_screening_codes
from foldwise.auto.table_proposals import Proposal
from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.features.numeric_limits import ignore_overflow
from foldwise.features.recipe import RecipeLoader
from foldwise.features.step import FittedStep, Outputs, Step, raw
from foldwise.storage.columns import (
    CODED_ROLES,
    Column,
    Frame,
    Role,
    load_columns,
    mask_to_indices,
    sample_evenly,
    take_rows,
    to_index_array,
)

# A column whose distributions in train and test overlap less may improve the fold scores, but not the test predictions.
_MIN_DISTRIBUTION_OVERLAP = 0.08
_MAX_TEST_ROWS = 1_000
_MIN_TEST_ROWS = 50
_MIN_SUPPORT_ROWS = 4
_MAX_OUTPUTS = 4
_MAX_DISTINCT_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class Candidate:
    """One output of a proposal.

    Attributes:
        name: The output's name.
        role: Its role.
        proposal: The step that computes it.
        codes: The result of `compute_screening_codes`, on the labelled rows of the sample.
        support: The fraction of those rows that do not have the most frequent code.
    """

    name: str
    role: Role
    proposal: Proposal
    codes: np.ndarray
    support: float


class MainRowSample:
    """At most `max_row_count` evenly spaced labelled rows of `competition`, followed by some test rows.

    Attributes:
        output_count: The number of outputs that `compute_candidates` has computed, including discarded ones.
    """

    def __init__(self, competition: Competition, max_row_count: int) -> None:
        self._competition = competition
        labeled_rows = mask_to_indices(competition.target.labeled_mask)
        self._labeled_rows = to_index_array(take_rows(labeled_rows, sample_evenly(len(labeled_rows), max_row_count)))
        test_rows = to_index_array(competition.table.test_frame.spread(_MAX_TEST_ROWS).rows)
        self._rows = np.concatenate([self._labeled_rows, test_rows])
        self._seen_digests: set[int] = set()
        # A table's sort order is cached only while a step refers to it.
        self._steps: list[Step] = []
        self.output_count = 0

    def create_screener(self) -> StepwiseScreener:
        """Return a screener of the labelled rows, in which a group, a query or a time is one cluster."""
        target, metric = self._competition.target, self._competition.metric
        y_true, metadata = target.values[self._labeled_rows], self._competition.get_row_metadata(self._labeled_rows)
        targets = encode_one_hot(y_true, len(target.output_names))
        average = np.median if metric.loss == "mae" and not target.classes else np.mean
        y_pred = np.tile(average(targets, axis=0), (len(targets), 1))
        residuals = compute_residuals(metric, y_true, y_pred, metadata)
        clusterings = [ids for ids in (metadata.groups, metadata.queries, metadata.times) if ids is not None]
        return StepwiseScreener(residuals[:, np.argsort(-residuals.var(axis=0))[:_MAX_OUTPUTS]], clusterings)

    def add_known_columns(self, columns: dict[str, Column]) -> dict[str, np.ndarray]:
        """Return the screening codes of `columns`, by name, and discard later candidates that duplicate one."""
        frame = Frame(columns, self._labeled_rows)
        codes = {name: compute_screening_codes(frame, name) for name in frame.names("number", "category", "time")}
        self._seen_digests.update(hash(values.tobytes()) for values in codes.values())
        return codes

    def list_drifted_columns(self, columns: dict[str, Column]) -> list[str]:
        """Return the names of the `columns`, which cover the whole table, that differ between train and test."""
        frame = Frame(columns, self._rows)
        names = frame.names("number", "category")
        return [name for name in names if self._has_drift(frame, name, compute_screening_codes(frame, name))]

    def compute_candidates(self, proposal: Proposal) -> list[Candidate]:
        """Return the outputs of `proposal` but those that are nearly constant, duplicates, or different in test."""
        table = self._competition.table
        loader = RecipeLoader(self._competition, {"auto": {"step": [proposal.settings]}})
        step = loader.get_recipe("auto").steps[0].create_step().bind(table.features)
        self._steps.append(step)
        inputs = Frame({raw(name): self._competition.get_raw_column(name) for name in step.reads_raw()}, self._rows)
        with ignore_overflow():
            state = step.fit(inputs) if isinstance(step, FittedStep) else None
            outputs = _convert_outputs(step.transform(inputs, state), len(self._rows))
        self.output_count += len(outputs.columns)
        return list(self._filter_outputs(outputs, proposal))

    def _filter_outputs(self, outputs: Frame, proposal: Proposal) -> Iterator[Candidate]:
        row_count = len(self._labeled_rows)
        for name, column in outputs.columns.items():
            if column.role in CODED_ROLES and column.size > _MAX_DISTINCT_FRACTION * len(outputs):
                continue
            codes = compute_screening_codes(outputs, name)
            support_rows = row_count - np.bincount(codes[:row_count]).max()
            digest = hash(codes[:row_count].tobytes())
            if (
                support_rows < _MIN_SUPPORT_ROWS
                or digest in self._seen_digests
                or self._has_drift(outputs, name, codes)
            ):
                continue
            self._seen_digests.add(digest)
            yield Candidate(name, column.role, proposal, codes[:row_count], support_rows / row_count)

    def _has_drift(self, frame: Frame, name: str, codes: np.ndarray) -> bool:
        test_row_count = len(self._rows) - len(self._labeled_rows)
        if test_row_count < _MIN_TEST_ROWS:
            return False
        values = frame.values(name)
        is_missing = values == 0 if frame.columns[name].role in CODED_ROLES else np.isnan(values)
        if is_missing[-test_row_count:].all() and is_missing[:-test_row_count].mean() < 0.5:
            return True
        # Under time validation the folds show what drift costs.
        if self._competition.folds.is_temporal:
            return False
        train_shares, test_shares = (
            np.bincount(part, minlength=codes.max() + 1) / len(part) for part in np.split(codes, [-test_row_count])
        )
        return bool(np.minimum(train_shares, test_shares).sum() < _MIN_DISTRIBUTION_OVERLAP)


def _convert_outputs(outputs: Outputs, row_count: int) -> Frame:
    """Return a step's `outputs` as in-memory columns. Only categories need the store's writer, which encodes them."""
    from foldwise.storage.writer import TableWriter, to_column_chunk

    chunks = {name: to_column_chunk(values) for name, values in outputs.items()}
    with tempfile.TemporaryDirectory() as directory:
        writer = TableWriter(Path(directory))
        writer.append_chunks({name: chunk for name, chunk in chunks.items() if chunk.role in CODED_ROLES})
        writer.finalize_table()
        encoded = Frame(load_columns(Path(directory)), range(row_count)).in_memory().columns
    columns = {name: encoded.get(name) or Column(chunk.role, "", chunk.values) for name, chunk in chunks.items()}
    return Frame(columns, range(row_count))
