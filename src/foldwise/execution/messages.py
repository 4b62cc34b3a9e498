"""The messages that the client and a Dask worker exchange about one task."""

from dataclasses import dataclass

from foldwise.execution.executor import ResourceRequest

# A task's result is a dictionary. This entry is its pickled `TaskResponse` or error, and the others are blobs: its
# output files by digest, and its intermediate files by name.
RESPONSE_ENTRY = "response"
BLOB_DIRECTORY_NAME = "foldwise-blobs"


@dataclass(frozen=True)
class TaskRequest:
    """A task, as it is sent to a worker.

    Attributes:
        payload: The pickled function.
        blob_digests: The blobs that `payload` refers to.
        code_digests: The digest of each of the user's source files, by relative path.
        input_files: By file name, its entry in the task's dependencies.
        output_files: The names of the files to send back, or None for all.
        intermediate_files: The names of the files to keep on the cluster.
        resources: What the task needs.
    """

    payload: bytes
    blob_digests: list[str]
    code_digests: dict[str, str]
    input_files: dict[str, str]
    output_files: tuple[str, ...] | None
    intermediate_files: tuple[str, ...]
    resources: ResourceRequest


@dataclass(frozen=True)
class TaskResponse:
    """The task's result and printout, its output files' digests by name, its function's seconds, and its worker."""

    pickled_result: bytes
    stdout: bytes
    output_digests: dict[str, str]
    duration: float
    worker_address: str
