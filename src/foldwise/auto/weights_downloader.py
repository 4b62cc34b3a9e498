"""Downloading pretrained weights beside `auto`'s workers, so that a slow or failed download delays no other model."""

import logging
from concurrent.futures import Future
from pathlib import Path

from foldwise.auto.pretrained_weights import RequiredWeights
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import ResourceRequest, Task
from foldwise.execution.local_executor import ProcessExecutor

logger = logging.getLogger(__name__)

_MAX_CONCURRENT_DOWNLOADS = 8


class WeightsDownloader:
    """Runs each download once, in a process of its own under `workspace_root`, until `close`."""

    def __init__(self, workspace_root: Path) -> None:
        self._executor = ProcessExecutor(workspace_root, _MAX_CONCURRENT_DOWNLOADS)
        self._pending_futures: dict[str, Future] = {}
        self._errors: dict[str, str] = {}

    @property
    def pending_futures(self) -> list[Future]:
        return list(self._pending_futures.values())

    def request_weights(self, weights: RequiredWeights, model_name: str) -> None:
        """Announce and start the download of `weights` for the model `model_name`, unless it has been requested."""
        if weights.name in self._pending_futures or weights.name in self._errors:
            return
        logger.info(
            f"Downloading {weights.name} from Hugging Face, for {model_name}. `auto --no-pretrained` downloads nothing."
        )
        fetch = weights.fetch
        self._pending_futures[weights.name] = self._executor.submit(Task(lambda _: fetch()), ResourceRequest())

    def is_pending(self, weights: RequiredWeights) -> bool:
        """Return whether `weights` were being downloaded at the last call of `collect_results`."""
        return weights.name in self._pending_futures

    def collect_results(self) -> None:
        """Record the downloads that have ended, and log those that failed."""
        for name in [name for name, future in self._pending_futures.items() if future.done()]:
            try:
                self._pending_futures.pop(name).result()
            except FoldwiseError as error:
                self._errors[name] = str(error)
                logger.warning(f"Continuing without {name}: {error}")

    def list_unavailable_names(self) -> list[str]:
        """Return the names of the weights whose download has failed or not finished."""
        return [*self._errors, *(name for name, future in self._pending_futures.items() if not future.done())]

    def close(self) -> None:
        """Kill the downloads."""
        self._executor.close()
