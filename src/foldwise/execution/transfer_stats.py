"""Counting the tasks and the bytes of a connection to a cluster."""

import logging
from dataclasses import dataclass

logger = logging.getLogger(__name__)


@dataclass
class TransferStats:
    """Totals over a connection's tasks. `total_seconds` is measured by the client, `compute_seconds` by the workers."""

    task_count: int = 0
    request_bytes: int = 0
    blob_bytes: int = 0
    response_bytes: int = 0
    total_seconds: float = 0.0
    compute_seconds: float = 0.0

    def record_task(self, total_seconds: float, compute_seconds: float) -> None:
        """Count a task that took `total_seconds`, of which its function ran for `compute_seconds`."""
        self.task_count += 1
        self.total_seconds += total_seconds
        self.compute_seconds += compute_seconds

    def log_summary(self) -> None:
        """Log the mean times of a task and the bytes transferred, if any task ran."""
        if self.task_count:
            work_ms = 1e3 * self.compute_seconds / self.task_count
            overhead_ms = 1e3 * self.total_seconds / self.task_count - work_ms
            logger.info(
                f"The cluster ran {self.task_count:,} tasks, each with {work_ms:,.0f} ms of work and "
                f"{overhead_ms:,.0f} ms of overhead. Sent {self.blob_bytes / 1e6:,.1f} MB of data and "
                f"{self.request_bytes / 1e6:,.1f} MB of tasks; received {self.response_bytes / 1e6:,.1f} MB."
            )
