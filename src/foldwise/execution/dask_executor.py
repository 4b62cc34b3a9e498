"""Running tasks on a Dask cluster whose workers share no disk with this machine."""

import pickle
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from foldwise.errors import FatalError, FoldwiseError, detect_disk_full_error
from foldwise.execution.blobs import Blob
from foldwise.execution.dask_client import (
    DaskConnection,
    DataLostError,
    translate_dask_errors,
    translate_scatter_errors,
)
from foldwise.execution.dask_data import SHARED_KEY_PREFIX, generate_key
from foldwise.execution.executor import Executor, ResourceRequest, Task, check_deadline
from foldwise.execution.messages import RESPONSE_ENTRY, TaskRequest, TaskResponse
from foldwise.execution.process_pool import ProcessDiedError
from foldwise.execution.task_serializer import SerializedTask, serialize_task
from foldwise.storage.atomic import write_atomically
from foldwise.storage.keys import compute_file_digest
from foldwise.storage.store import Store

R = TypeVar("R")

_MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class _IntermediateFile:
    """The `future` of the task whose result holds a file, and the address of the worker that ran it."""

    future: Any
    worker_address: str


class DaskExecutor(Executor):
    """Submits each task with its blobs as dependencies, and submits it again if a worker was lost with any of them.

    Args:
        connection: The cluster.
        store: Provides the lock that serializes uploads.
    """

    is_remote = True

    def __init__(self, connection: DaskConnection, store: Store) -> None:
        super().__init__()
        self._connection, self._store = connection, store
        self._intermediate_files: dict[Path, _IntermediateFile] = {}

    def get_slot_count(self, resources: ResourceRequest) -> int:
        return sum(self._connection.get_slot_counts(resources).values())

    def _run_task(self, task: Task[R], resources: ResourceRequest, deadline: float | None) -> R:
        start_time, serialized, has_crashed = time.perf_counter(), serialize_task(task.function), False
        for _ in range(_MAX_ATTEMPTS):
            check_deadline(deadline)
            try:
                future, entries = self._send_task(task, serialized, resources, deadline)
            except DataLostError:
                self._connection.refresh_state()
                continue
            response = pickle.loads(entries[RESPONSE_ENTRY])
            if isinstance(response, TaskResponse):
                self._save_files(task, response, future, entries)
                self._connection.transfer_stats.record_task(time.perf_counter() - start_time, response.duration)
                return pickle.loads(response.pickled_result)
            if detect_disk_full_error(response):
                raise FatalError("The disk of a worker is full.")
            # Retry once: when a machine shuts down, the task's process may die just before its worker does.
            if has_crashed or not isinstance(response, ProcessDiedError):
                raise response
            has_crashed = True
        raise FoldwiseError(f"Every worker that ran the task or held its data was lost (attempts={_MAX_ATTEMPTS}).")

    def _send_task(
        self, task: Task[R], serialized: SerializedTask, resources: ResourceRequest, deadline: float | None
    ) -> tuple[Any, dict[str, Any]]:
        blobs, input_entries, dependencies, preferred_address = dict(serialized.blobs), {}, [], ""
        for name in task.input_files:
            path = task.working_directory / name
            if path.exists():
                input_entries[name] = compute_file_digest(path)
                blobs[input_entries[name]] = Blob(path)
            elif (file := self._intermediate_files.get(path)) and file.future.status == "finished":
                input_entries[name], preferred_address = name, file.worker_address
                dependencies.append(file.future)
        connection = self._connection
        with translate_scatter_errors():
            dependencies += connection.data.upload_blobs(connection.client, blobs, self._store, deadline)
        request = TaskRequest(
            serialized.payload,
            list(serialized.blobs),
            serialized.code_digests,
            input_entries,
            None if task.writes_columns else task.output_files,
            task.intermediate_files,
            resources,
        )
        key = generate_key(SHARED_KEY_PREFIX if task.writes_columns else "foldwise-fit")
        return connection.run_request(key, request, dependencies, preferred_address, deadline)

    def _save_files(self, task: Task[R], response: TaskResponse, future: Any, entries: dict[str, Any]) -> None:
        directory, connection = task.working_directory, self._connection
        # Dropping a future frees its value on the cluster.
        for path in list(self._intermediate_files):
            if not path.parent.exists():
                self._intermediate_files.pop(path, None)
        for name in task.intermediate_files:
            self._intermediate_files[directory / name] = _IntermediateFile(future, response.worker_address)
        if task.writes_columns:
            with translate_dask_errors():
                connection.data.add_holder(connection.client, future, response.output_digests.values())
        if task.stdout_path:
            with task.stdout_path.open("ab") as file:
                file.write(response.stdout)
        for name, digest in response.output_digests.items():
            # A table is a cache entry, which is not flushed and becomes visible as a whole.
            with (nullcontext if task.writes_columns else write_atomically)(directory / name) as path:
                path.write_bytes(entries[digest].read_content().data)
            connection.transfer_stats.response_bytes += entries[digest].size
