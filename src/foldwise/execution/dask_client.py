"""The connection to a Dask scheduler. It translates Dask's exceptions into errors that name their cause."""

import concurrent.futures
import contextlib
import logging
import pickle
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from foldwise.errors import FatalError
from foldwise.execution.dask_data import ClusterData, generate_key
from foldwise.execution.executor import ResourceRequest, check_deadline
from foldwise.execution.messages import TaskRequest
from foldwise.execution.transfer_stats import TransferStats
from foldwise.execution.versions import VersionMismatchError, get_environment_versions, require_same_versions
from foldwise.utils.gpu import NoGpuError
from foldwise.utils.lazy_imports import require_extra
from foldwise.utils.threads import PriorityThreadPool, WorkItem

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 5
# Long enough for Dask to restart a worker that died.
WORKER_WAIT_TIMEOUT_SECONDS = 60
GPU_RESOURCE = "GPU"
CANCELLATION_PLUGIN_NAME = "foldwise-cancellation"
_SCHEDULER_TIMEOUT_SECONDS = 30
_WORKER_CACHE_TTL_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class SchedulerAddress:
    """What another process needs to connect: the scheduler's `url` and a `distributed.Security`, if any."""

    url: str
    security: Any = field(default=None, compare=False)


class DataLostError(Exception):
    """A task must be submitted again, since a worker left the cluster with the task or with one of its inputs."""


class DaskConnection:
    """A connection that opens on first use.

    Args:
        cluster: A scheduler's address as a string or a SchedulerAddress, a Dask client, or a Dask cluster.
    """

    def __init__(self, cluster: Any) -> None:
        self.transfer_stats = TransferStats()
        self.data = ClusterData(self.transfer_stats)
        self._cluster = SchedulerAddress(cluster) if isinstance(cluster, str) else cluster
        self._client: Any = None
        self._workers: dict[str, Any] = {}
        self._workers_fetch_time = 0.0
        self._addresses_by_task: dict[str, str] = {}
        self._lock = threading.RLock()

    @property
    def client(self) -> Any:
        with self._lock:
            if not self._client:
                self.ensure_connected()
        return self._client

    @property
    def scheduler_address(self) -> SchedulerAddress:
        return SchedulerAddress(self.client.scheduler.address, self.client.security)

    def ensure_connected(self) -> None:
        """Connect if necessary, and check that the cluster has workers and the same versions as this machine."""
        if not self._client or self._client.status != "running":
            self._client = _create_client(self._cluster)
        self._get_workers(max_age=0)
        with translate_dask_errors():
            self._client.register_plugin(_create_cancellation_plugin(), name=CANCELLATION_PLUGIN_NAME)

    def refresh_state(self) -> None:
        """Forget the workers and the data that the cluster has lost."""
        self._get_workers(max_age=0)
        with translate_dask_errors():
            self.data.refresh_holders(self.client)

    def get_slot_counts(self, resources: ResourceRequest) -> dict[str, int]:
        """Return, by address, how many tasks with `resources` each worker that can run one runs at once."""
        workers = self._get_workers()
        if not resources.uses_gpu:
            return {address: worker["nthreads"] for address, worker in workers.items()}
        gpu_counts = {address: int(worker["resources"].get(GPU_RESOURCE, 0)) for address, worker in workers.items()}
        if any(gpu_counts.values()):
            return {address: gpu_count for address, gpu_count in gpu_counts.items() if gpu_count}
        raise NoGpuError(f"device: no worker has a GPU. Start each GPU worker with `--resources {GPU_RESOURCE}=1`.")

    def run_request(
        self, key: str, request: TaskRequest, dependencies: list[Any], preferred_address: str, deadline: float | None
    ) -> tuple[Any, dict[str, Any]]:
        """Run a task, and return its future and its result without the intermediate files.

        Args:
            key: The task's key in Dask.
            request: The task.
            dependencies: The values that hold its blobs.
            preferred_address: The worker to use among equally busy ones, or "".
            deadline: The `time.time()` at which to stop the task.
        """
        client, resources, pickled_request, futures = self.client, request.resources, pickle.dumps(request), []
        try:
            address = self._assign_worker(key, resources, preferred_address)
            # Dask never recomputes a result whose scattered input was released. It would otherwise repeat every
            # finished trial of a lost worker, and could replace a step's output with other values than were stored.
            with translate_scatter_errors():
                data = {generate_key("foldwise-request"): pickled_request}
                futures += client.scatter(data, workers=[address], timeout=WORKER_WAIT_TIMEOUT_SECONDS).values()
            with translate_dask_errors():
                future = client.submit(
                    _create_dispatcher("run_request"),
                    get_environment_versions(resources.libraries),
                    deadline and deadline - time.time(),
                    futures[0],
                    *dependencies,
                    key=key,
                    workers=[address],
                    # This lets an idle worker steal the task. It also relaxes `resources`.
                    allow_other_workers=not resources.uses_gpu,
                    resources={GPU_RESOURCE: 1} if resources.uses_gpu else None,
                )
                futures.append(future)
                if names := request.intermediate_files:
                    dispatcher, summary_key = _create_dispatcher("drop_entries"), generate_key("foldwise-outputs")
                    futures.append(client.submit(dispatcher, future, names, key=summary_key, priority=1))
            entries = self._wait_for_result(futures[-1], address if resources.uses_gpu else "", deadline)
            self.transfer_stats.request_bytes += len(pickled_request)
            futures.remove(future)
            return future, entries
        finally:
            self._addresses_by_task.pop(key, None)
            # Dask cancels a task that no client waits for.
            for unused_future in futures:
                unused_future.release()

    def _assign_worker(self, key: str, resources: ResourceRequest, preferred_address: str) -> str:
        """Give the task `key` the least busy worker. Dask would consider only workers that hold one of its inputs."""
        with self._lock:
            slot_counts, workers = self.get_slot_counts(resources), self._workers
            with translate_dask_errors():
                keys_by_address = defaultdict(set, {name: set(keys) for name, keys in self.client.processing().items()})
            # The scheduler may not have received this client's latest tasks.
            for task_key, address in self._addresses_by_task.copy().items():
                keys_by_address[address].add(task_key)

            def rank_worker(address: str) -> tuple[bool, int, bool, float]:
                load = len(keys_by_address[address]) / slot_counts[address]
                return workers[address]["status"] != "running", int(load), address != preferred_address, load

            self._addresses_by_task[key] = min(slot_counts, key=rank_worker)
            return self._addresses_by_task[key]

    def _wait_for_result(self, future: Any, required_address: str, deadline: float | None) -> Any:
        done_event = threading.Event()
        future.add_done_callback(lambda _: done_event.set())
        while not done_event.wait(_POLL_INTERVAL_SECONDS):
            check_deadline(deadline)
            workers = self._get_workers()
            if required_address and required_address not in workers:
                raise DataLostError
        with translate_dask_errors():
            try:
                return future.result()
            except concurrent.futures.CancelledError:
                raise DataLostError from None

    def _get_workers(self, max_age: float = _WORKER_CACHE_TTL_SECONDS) -> dict[str, Any]:
        """Return the scheduler's information on each worker by address, first waiting for a worker if there is none."""
        with self._lock:
            if not self._workers or time.monotonic() - self._workers_fetch_time >= max_age:
                workers = self._fetch_workers() or self._wait_for_workers()
                if workers.keys() - self._workers.keys():
                    with translate_dask_errors():
                        self._check_versions()
                self._workers, self._workers_fetch_time = workers, time.monotonic()
            return self._workers

    def _check_versions(self) -> None:
        # Python and Dask come first: if they differ, a pickled function may not load at all.
        reports = self._client.get_versions(packages=["foldwise"])
        dask_versions = _extract_dask_versions(reports["client"])
        require_same_versions("The scheduler", dask_versions, _extract_dask_versions(reports["scheduler"]))
        for address, report in reports["workers"].items():
            require_same_versions(f"The worker {address}", dask_versions, _extract_dask_versions(report))
            # Dask reports None for a package that it cannot import.
            if not report["packages"]["foldwise"]:
                raise VersionMismatchError.from_description(f"The worker {address}", "no foldwise")
        for address, versions in self._client.run(_create_dispatcher("get_worker_versions"), on_error="return").items():
            if isinstance(versions, dict):
                require_same_versions(f"The worker {address}", get_environment_versions(), versions)
            elif not isinstance(versions, OSError):
                raise VersionMismatchError.from_description(f"The worker {address}", "another version of foldwise")

    def _fetch_workers(self) -> dict[str, Any]:
        client = self.client
        with translate_dask_errors():
            # `scheduler_info` has no timeout, and returns cached information once the connection is lost.
            item = WorkItem(lambda: client.scheduler_info(n_workers=-1), concurrent.futures.Future())
            scheduler_info = PriorityThreadPool().submit(item).result(_SCHEDULER_TIMEOUT_SECONDS)
            if client.status != "running":
                raise ConnectionError
            return scheduler_info["workers"]

    def _wait_for_workers(self) -> dict[str, Any]:
        logger.warning("The cluster has no worker. Waiting for one.")
        timeout, start_time = WORKER_WAIT_TIMEOUT_SECONDS, time.monotonic()
        while not (workers := self._fetch_workers()):
            if time.monotonic() - start_time > timeout:
                raise FatalError(f"No worker joined in {timeout} s. Start one with `dask worker ADDRESS`.")
            time.sleep(_POLL_INTERVAL_SECONDS)
        return workers


def _create_client(cluster: Any) -> Any:
    distributed = require_extra("distributed", "cluster")
    if isinstance(cluster, distributed.Client):
        return cluster
    target, security = cluster, None
    try:
        if isinstance(cluster, SchedulerAddress):
            target, security = cluster.url, cluster.security
            _check_handshake(target, security or distributed.Security())
        with warnings.catch_warnings(action="ignore", category=distributed.versions.VersionMismatchWarning):
            return distributed.Client(target, security=security, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = str(error.__cause__ or error).strip() or "the connection timed out"
        message = f"Could not reach a Dask scheduler at {target}: {cause}. Check the address, and any TLS settings."
        raise FatalError(message) from None


def _check_handshake(address: str, security: Any) -> None:
    """Connect with a timeout. Dask's client would wait forever on a port that accepts and never responds."""
    import asyncio

    from distributed import connect

    async def open_connection() -> None:
        connection = connect(address, CONNECT_TIMEOUT_SECONDS, **security.get_connection_args("client"))
        (await asyncio.wait_for(connection, CONNECT_TIMEOUT_SECONDS + 1)).abort()

    # In a notebook, the calling thread already runs an event loop.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, open_connection()).result()


@contextlib.contextmanager
def translate_dask_errors() -> Iterator[None]:
    """Raise a FatalError that names the cause in place of an error of the connection or of a worker's system."""
    from distributed.client import ClosedClientError

    try:
        yield
    except (OSError, ClosedClientError, concurrent.futures.CancelledError) as error:
        if isinstance(error, OSError) and error.errno is not None and not isinstance(error, ConnectionError):
            raise FatalError(f"A worker failed: {error}") from None
        message = "The connection to the scheduler was lost. Finished fits are kept; run the command again."
        raise FatalError(message) from None


@contextlib.contextmanager
def translate_scatter_errors() -> Iterator[None]:
    """Raise DataLostError if the worker that should receive data has left. Dask raises KeyError once it knows that."""
    with translate_dask_errors():
        try:
            yield
        except (KeyError, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                raise
            raise DataLostError from None


def _create_dispatcher(function_name: str) -> Callable[..., Any]:
    """Wrap a function of `dask_worker` in a closure. That is pickled by value, so the scheduler needs no foldwise."""

    def run_foldwise(*arguments: Any, dask_worker: Any = None) -> Any:
        import pkgutil

        import distributed

        function = pkgutil.resolve_name(f"foldwise.execution.dask_worker:{function_name}")
        return function(dask_worker or distributed.get_worker(), *arguments)

    return run_foldwise


def _create_cancellation_plugin() -> Any:
    """Return a worker plugin that records cancelled tasks, since Dask only marks them and cannot stop them.

    A local class is pickled by value, so a worker without foldwise can still join the cluster.
    """
    from distributed import WorkerPlugin

    class CancellationPlugin(WorkerPlugin):
        idempotent = True

        def __init__(self) -> None:
            self.cancelled_keys: set[Any] = set()

        def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
            # Dask reports the cancellation of a running task as its release.
            if finish in ("released", "cancelled"):
                self.cancelled_keys.add(key)
            else:
                self.cancelled_keys.discard(key)

    return CancellationPlugin()


def _extract_dask_versions(report: dict[str, Any]) -> dict[str, str]:
    packages = report["packages"]
    return {"python": ".".join(packages["python"].split(".")[:2]), "distributed": packages["distributed"]}
