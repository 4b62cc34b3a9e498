"""Putting blobs on a Dask cluster once. Dask then moves them between workers, as dependencies of tasks."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from foldwise.execution.blobs import Blob
from foldwise.execution.executor import check_deadline
from foldwise.execution.transfer_stats import TransferStats
from foldwise.storage.store import Store

# Blobs travel in dictionaries of about this size, since the scheduler's work for a task grows with its dependencies.
_BATCH_BYTES = 1 << 25
SHARED_KEY_PREFIX = "foldwise-data"


def generate_key(prefix: str) -> str:
    """Return a new Dask key that starts with `prefix`. A reused key would race with the release of its old value."""
    return f"{prefix}-{uuid.uuid4().hex}"


class ClusterData:
    """Finds the Dask value that holds each blob, and keeps it on the cluster for as long as this object lives.

    The scheduler's metadata lists each value's digests, so that other clients, such as `auto`'s processes, use it too.
    """

    def __init__(self, transfer_stats: TransferStats) -> None:
        self._transfer_stats = transfer_stats
        self._holders: dict[str, Any] = {}

    def upload_blobs(self, client: Any, blobs: dict[str, Blob], store: Store, deadline: float | None) -> list[Any]:
        """Scatter those of `blobs` that the cluster of `client` lacks, and return references to the values with all.

        A lock in `store` keeps this machine's threads and processes from sending the same blob at once. The upload
        stops at `deadline`.
        """
        holders = {digest: self._holders.get(digest) for digest in blobs}
        if None in holders.values():
            with store.acquire_lock("upload"):
                self.refresh_holders(client)
                holders = {digest: self._holders.get(digest) for digest in blobs}
                for batch in _batch_blobs({digest: blobs[digest] for digest in blobs if holders[digest] is None}):
                    check_deadline(deadline)
                    (future,) = client.scatter({generate_key(SHARED_KEY_PREFIX): batch}).values()
                    self.add_holder(client, future, batch)
                    holders |= dict.fromkeys(batch, future)
                    self._transfer_stats.blob_bytes += sum(blob.size for blob in batch.values())
        return list({id(holder): holder for holder in holders.values()}.values())

    def add_holder(self, client: Any, future: Any, digests: Iterable[str]) -> None:
        """Record that the value of `future`, which belongs to `client`, has the blobs with these `digests`."""
        holders = dict.fromkeys(digests, future)
        client.set_metadata(future.key, list(holders))
        self._holders |= holders

    def refresh_holders(self, client: Any) -> None:
        """Forget the values that the cluster of `client` has lost, and find those that other clients have added."""
        from dask.task_spec import TaskRef

        known_holders = dict(self._holders)
        live_keys = {key for key, addresses in client.who_has().items() if addresses}
        for digest, holder in known_holders.items():
            if holder.key not in live_keys:
                self._holders.pop(digest, None)
        for key in live_keys - {holder.key for holder in known_holders.values()}:
            if str(key).startswith(SHARED_KEY_PREFIX):
                reference = TaskRef(key)
                for digest in client.get_metadata(key, []):
                    self._holders.setdefault(digest, reference)


def _batch_blobs(blobs: dict[str, Blob]) -> Iterator[dict[str, Blob]]:
    batch: dict[str, Blob] = {}
    batch_bytes = 0
    for digest, blob in blobs.items():
        if batch and batch_bytes + blob.size > _BATCH_BYTES:
            yield batch
            batch, batch_bytes = {}, 0
        batch[digest] = blob
        batch_bytes += blob.size
    if batch:
        yield batch
