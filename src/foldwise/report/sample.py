"""The sample of rows behind the report's charts of the data."""

from functools import cached_property

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.features.block_association import measure_explained_variances
from foldwise.report.elements import MAX_SERIES
from foldwise.storage.columns import Frame, mask_to_indices, to_numpy_index

_MAX_SAMPLE_ROWS = 50_000
_MAX_SAMPLE_CELLS = 10_000_000


class DataSample:
    """Evenly spaced rows of a competition, held in memory.

    Attributes:
        train: The features of the sampled labeled rows.
        test: The features of the sampled test rows.
        output_names: The plotted outputs: the targets, or the most frequent classes.
        y_true: The labels of `train`, with one column for each of `output_names`.
    """

    def __init__(self, competition: Competition) -> None:
        self.competition = competition
        table, target = competition.table, competition.target
        row_count = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(table.features))
        train = Frame(table.features, mask_to_indices(target.labeled_mask)).spread(row_count)
        self.train = train.in_memory()
        self.test = Frame(table.features, table.test_frame.rows).spread(row_count).in_memory()
        y_true, names = target.values[to_numpy_index(train.rows)].astype(np.float64), target.names
        if target.problem_type.has_class_outputs:
            names = target.output_names
            y_true = encode_one_hot(y_true.astype(np.intp), len(names)).astype(np.float64)
        if target.problem_type.predicts_probabilities:
            output_indices = select_most_frequent(y_true.mean(0), MAX_SERIES)
        else:
            output_indices = np.arange(y_true.shape[1])[:MAX_SERIES]
        self.y_true = target.to_label_scale(y_true[:, output_indices])
        self.output_names = [names[index] for index in output_indices]

    @property
    def target_axis_title(self) -> str:
        """The title of an axis that shows means of `y_true`."""
        target = self.competition.target
        if not target.problem_type.predicts_probabilities:
            return "mean target"
        return "class frequency" if target.problem_type.has_class_outputs else f"rate of class {target.classes[1]}"

    @cached_property
    def explained_variance_ratios(self) -> dict[str, float]:
        """The fraction of the target's variance that each column explains alone, in descending order."""
        y_true = self.competition.metric.to_additive_scale(self.y_true)
        bin_count = int(np.clip(len(self.train) // 100, 4, 20))
        ratios = measure_explained_variances(self.train, y_true, bin_count, prior_weight=5)
        ratios = {name: max(ratio, 0.0) for name, ratio in ratios.items()}
        return dict(sorted(ratios.items(), key=lambda item: -item[1]))


def select_most_frequent(frequencies: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the `max_count` largest `frequencies`, in ascending index order."""
    return np.sort(np.argsort(-frequencies, kind="stable")[:max_count])
