"""The functions that run on a Dask worker. Each task gets a child process, which can be killed or crash safely."""

import functools
import pickle
import tempfile
import time
from collections import ChainMap
from pathlib import Path
from typing import Any

from distributed import Worker

from foldwise.errors import FoldwiseError
from foldwise.execution.blobs import Blob
from foldwise.execution.cpu_locks import lock_cpus
from foldwise.execution.dask_client import CANCELLATION_PLUGIN_NAME
from foldwise.execution.executor import ResourceRequest, TaskContext, check_deadline
from foldwise.execution.gpu_allocation import reserve_process_pool
from foldwise.execution.messages import BLOB_DIRECTORY_NAME, RESPONSE_ENTRY, TaskRequest, TaskResponse
from foldwise.execution.output_capture import STDOUT_FILENAME, redirect_output
from foldwise.execution.task_serializer import deserialize_task
from foldwise.execution.versions import get_environment_versions, require_same_versions
from foldwise.storage.keys import compute_file_digest, compute_key
from foldwise.utils.system_resources import get_cpu_count, get_usable_memory


def get_worker_versions(worker: Worker) -> dict[str, str]:
    """Return `get_environment_versions()` of `worker`."""
    return get_environment_versions()


def drop_entries(worker: Worker, result: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Return a task's `result` without the entries `names`, so that the client can gather the rest from `worker`."""
    return {name: value for name, value in result.items() if name not in names}


def run_request(
    worker: Worker, versions: dict[str, str], timeout: float | None, pickled_request: bytes, *dependencies: Any
) -> dict[str, Any]:
    """Run a task, and return the result that `RESPONSE_ENTRY` describes.

    Args:
        worker: This worker.
        versions: The client's versions, which the worker's must equal.
        timeout: The seconds until the deadline. It is relative, since the machines' clocks may differ.
        pickled_request: The `TaskRequest`.
        dependencies: Dictionaries that together hold the task's blobs.
    """
    deadline = None if timeout is None else time.time() + timeout
    # Dask deletes this directory when the worker exits or, after a crash, when the next worker starts.
    directory = Path(worker.local_directory).resolve()
    try:
        worker_versions = get_environment_versions(versions.keys() - {"python"})
        require_same_versions(f"The worker {worker.address}", versions, worker_versions)
        with tempfile.TemporaryDirectory(dir=directory) as task_directory:
            request = pickle.loads(pickled_request)
            context = TaskContext(Path(task_directory), _compute_thread_count(worker, request.resources), deadline)
            pickled_result, duration = _run_in_child_process(worker, request, ChainMap(*dependencies), context)
            stdout, digests, blobs = _collect_files(request, context.working_directory)
    except FoldwiseError as error:
        return {RESPONSE_ENTRY: pickle.dumps(error)}
    response = TaskResponse(pickled_result, stdout, digests, duration, worker.address)
    return blobs | {RESPONSE_ENTRY: pickle.dumps(response)}


def _run_in_child_process(
    worker: Worker, request: TaskRequest, blobs: ChainMap[str, Blob], context: TaskContext
) -> tuple[bytes, float]:
    directory, task_key = context.working_directory, worker.get_current_task()
    for name, entry in request.input_files.items():
        (directory / name).write_bytes(blobs[entry].read_content().data)
    blob_directory = directory.with_name(BLOB_DIRECTORY_NAME)
    blob_paths = {digest: blobs[digest].store_file(blob_directory) for digest in request.blob_digests}
    code_directory = directory.with_name("foldwise-code") / compute_key(request.code_digests)

    def check_cancellation() -> None:
        check_deadline(context.deadline)
        if task_key in worker.plugins[CANCELLATION_PLUGIN_NAME].cancelled_keys:  # type: ignore[attr-defined]
            raise FoldwiseError("The task was cancelled.")

    function = functools.partial(_run_serialized_task, request.payload, blob_paths, code_directory, context)
    with (
        reserve_process_pool(request.resources, check_cancellation) as pool,
        lock_cpus(context.thread_count, check_cancellation),
    ):
        return pool.run_function(function, code_directory, check_cancellation)


def _collect_files(request: TaskRequest, task_directory: Path) -> tuple[bytes, dict[str, str], dict[str, Blob]]:
    """Return the printout, the digest of each output file by name, and the blob entries of the task's result."""
    paths = {path.name: path for path in task_directory.iterdir()}
    stdout = paths.pop(STDOUT_FILENAME).read_bytes()
    output_names = paths if request.output_files is None else request.output_files
    digests = {name: compute_file_digest(paths[name]) for name in output_names if name in paths}
    entries = digests | {name: name for name in request.intermediate_files if name in paths}
    blob_directory = task_directory.with_name(BLOB_DIRECTORY_NAME)
    return stdout, digests, {entry: Blob.move_file(paths[name], blob_directory) for name, entry in entries.items()}


def _compute_thread_count(worker: Worker, resources: ResourceRequest) -> int:
    identity = worker.identity()
    memory_per_thread = (identity["memory_limit"] or float("inf")) / identity["nthreads"]
    memory_per_core = min(get_usable_memory() / get_cpu_count(), memory_per_thread)
    return min(resources.compute_core_count(memory_per_core), get_cpu_count())


def _run_serialized_task(
    payload: bytes, blob_paths: dict[str, Path], code_directory: Path, context: TaskContext
) -> tuple[bytes, float]:
    """Return the result and the duration. The result is pickled so that the worker imports no learner's library."""
    function = deserialize_task(payload, blob_paths, code_directory)
    start_time = time.perf_counter()
    with redirect_output(context.working_directory / STDOUT_FILENAME):
        return pickle.dumps(function(context)), time.perf_counter() - start_time
