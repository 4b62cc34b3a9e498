"""The training rows that a history step may use for a row of a given time."""

import numpy as np


class HistoryCutoffs:
    """The cutoffs within training rows that have the sorted `train_times`, under a validation of `window_length`.

    The cutoff of a time after training is the last training time. The cutoff of a training row is a whole number of
    validation windows earlier, so that its history is as stale as a test row's.
    """

    def __init__(self, train_times: np.ndarray, window_length: float) -> None:
        self._window_length = window_length
        stops = np.append(np.flatnonzero(np.diff(train_times)) + 1, len(train_times))
        self._distinct_times, self._row_counts = train_times[stops - 1], np.append(0, stops)

    def compute_history_lengths(self, times: np.ndarray) -> np.ndarray:
        """Return the number of training rows up to the cutoff of each of `times`."""
        end_time = self._distinct_times[-1]
        window_counts = np.where(times <= end_time, (end_time - times) // self._window_length + 1, 0)
        cutoffs = end_time - window_counts * self._window_length
        return self._row_counts[np.searchsorted(self._distinct_times, cutoffs, "right")]
