"""`compare`: whether two runs' scores differ significantly, overall and on slices of the rows."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import compute_standard_error
from foldwise.competition.significance import ScoreDifference
from foldwise.engine.catalog import Row
from foldwise.features.slices import iter_slices, select_slice_columns
from foldwise.models.runs import Run
from foldwise.storage.columns import Frame

_MIN_SLICE_ROWS = 30
_MAX_REPORTED_SLICES = 5


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Every difference is the second run's score minus the first run's."""

    names: tuple[str, str]
    difference: ScoreDifference
    verdict: str
    folds: list[Row]
    slices: list[Row]

    def __str__(self) -> str:
        value, margin = self.difference.value, self.difference.margin
        interval = f"95% interval {value - margin:+.5f} to {value + margin:+.5f}"
        return f"{self.names[1]} minus {self.names[0]}: {value:+.5f} ({interval}). {self.verdict}"


def compare_runs(
    competition: Competition, names: tuple[str, str], first: Run, second: Run, include_slices: bool
) -> Comparison:
    """Compare the runs `first` and `second` of `competition`, called `names`, and by slice if `include_slices`."""
    difference = second.compute_score_difference(first)
    better_name = names[int(competition.metric.convert_to_error(difference.value) < 0)]
    verdict = f"{better_name} is better." if difference.is_clear else "The difference is not significant."
    folds: list[Row] = []
    score_pairs = zip(first.record["fold_scores"], second.record["fold_scores"], strict=True)
    for split, (first_score, second_score) in zip(competition.folds.splits, score_pairs, strict=True):
        row = {"repeat": split.repeat + 1, "fold": split.fold + 1, "first": first_score, "second": second_score}
        fold_difference = None if first_score is None or second_score is None else second_score - first_score
        folds.append(row | {"difference": fold_difference})
    slices = _find_significant_slices(competition, names, first, second) if include_slices else []
    return Comparison(names, difference, verdict, folds, slices)


def _find_significant_slices(competition: Competition, names: tuple[str, str], first: Run, second: Run) -> list[Row]:
    """Return the slices whose mean loss difference is unlike the other rows', by a Bonferroni-corrected z-test."""
    row_indices, first_losses = first.compute_mean_row_losses(competition)
    _, second_losses = second.compute_mean_row_losses(competition)
    differences, candidates = second_losses - first_losses, []
    queries = competition.get_row_metadata(row_indices).queries
    overall_error = compute_standard_error(differences, queries)
    frame = select_slice_columns(competition, row_indices, differences)
    for label, mask in iter_slices(frame):
        row_count = int(np.count_nonzero(mask))
        if min(row_count, len(row_indices) - row_count) >= _MIN_SLICE_ROWS:
            inside, outside = differences[mask], differences[~mask]
            inside_error, outside_error = (
                compute_standard_error(differences[part], None if queries is None else queries[part])
                for part in (mask, ~mask)
            )
            # A small slice often misses the rare large losses, which would underestimate its variance.
            standard_error = np.hypot(max(inside_error, overall_error * np.sqrt(len(mask) / row_count)), outside_error)
            losses = {"first loss": float(first_losses[mask].mean()), "second loss": float(second_losses[mask].mean())}
            row = {"slice": label, "rows": row_count, **losses, "better": names[int(inside.mean() < 0)]}
            candidates.append((abs(inside.mean() - outside.mean()) / (standard_error or np.inf), row))
    # The columns that were not selected count as tests too.
    column_count = len(Frame(competition.table.features, row_indices).names("category", "number", "time"))
    test_count = len(candidates) * column_count / max(len(frame.columns), 1)
    critical_value = NormalDist().inv_cdf(1 - 0.025 / max(test_count, 1))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [row for z_score, row in candidates if z_score > critical_value][:_MAX_REPORTED_SLICES]
