"""Measuring how much of a resource concurrent threads use."""

import threading
import time


class PeakUsageTracker:
    """Records in `peak` the largest total amount that was held at once."""

    def __init__(self):
        self.peak = 0
        self._current = 0
        self._lock = threading.Lock()

    def hold_amount(self, amount, duration=0.05):
        """Hold `amount` for `duration` seconds, and return it."""
        with self._lock:
            self._current += amount
            self.peak = max(self.peak, self._current)
        time.sleep(duration)
        with self._lock:
            self._current -= amount
        return amount
