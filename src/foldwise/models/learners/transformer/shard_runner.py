"""Computing shards on several threads, with results that do not depend on the number of threads.

PyTorch's own threads divide sums differently for each thread count, and training amplifies the rounding errors. Here
every operation runs on one thread, and the parallelism is across shards.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch

from foldwise.execution.executor import check_deadline
from foldwise.execution.shared_context import SharedContext
from foldwise.utils.gpu import Device
from foldwise.utils.torch_device import TorchDevice, use_torch_device

T = TypeVar("T")
R = TypeVar("R")

_single_torch_thread = SharedContext()


class ShardRunner:
    """Maps functions over shards on `device`, with `thread_count` threads of `pool`, until `deadline`."""

    def __init__(
        self, device: TorchDevice, pool: ThreadPoolExecutor, thread_count: int, deadline: float | None
    ) -> None:
        self.device, self._pool, self._thread_count, self._deadline = device, pool, thread_count, deadline

    def map_shards(self, function: Callable[[T], R], shards: Iterable[T]) -> Iterator[R]:
        """Yield `function(shard)` for each of `shards` in order. Few results are held, since gradients are large."""
        futures: deque[Future[R]] = deque()
        for shard in shards:
            check_deadline(self._deadline)
            if self._thread_count == 1:
                yield function(shard)
                continue
            futures.append(self._pool.submit(function, shard))
            if len(futures) > self._thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


@contextmanager
def open_shard_runner(device: Device, thread_count: int, deadline: float | None) -> Iterator[ShardRunner]:
    """Yield a runner for `device`, which uses `thread_count` threads on the CPU, and raises after `deadline`."""
    thread_count = thread_count if device == "cpu" else 1
    # The inner context sets this thread's count. The shared one restores the process's, after every concurrent fit.
    with (
        _single_torch_thread.hold_context(partial(use_torch_device, "cpu", 1, 0)),
        use_torch_device(device, 1, 0) as torch_device,
        ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        yield ShardRunner(torch_device, pool, thread_count, deadline)
