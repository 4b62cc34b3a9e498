"""Child processes. Unlike a thread, one can be killed at any moment, and its crash fails only its own task.

They are plain subprocesses. multiprocessing's children rerun the user's script. loky's pools wait at exit for running
tasks, and leak semaphores when a process that owns one is killed.
"""

import atexit
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeVar, cast

from foldwise.config.user_code import describe_failure
from foldwise.errors import FoldwiseError
from foldwise.utils.signals import block_sigint
from foldwise.utils.system_resources import get_cpu_count, get_usable_memory, raise_gc_threshold, set_resource_limits

R = TypeVar("R")

_THREAD_ENVIRONMENT_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"]
_WORKER_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"
# Separates a worker's responses from anything that its interpreter printed at start-up.
_READY_MARKER = b"foldwise worker ready\n"
_POLL_INTERVAL_SECONDS = 0.05
# A notebook runs for days, and idle processes should not hold their memory for that long.
_IDLE_TIMEOUT_SECONDS = 300


class ProcessDiedError(FoldwiseError):
    """A worker process exited before it returned a result."""


class ProcessPool:
    """Starts worker processes on demand and reuses idle ones. None outlives this process.

    Args:
        core_count: The cores that each process may use.
        memory_bytes: The memory that each process may use.
        is_daemon: Whether to mark them as daemonic, which keeps joblib from starting processes inside a fit.
        gpu_identifier: The only GPU that they see. By default they see those that this process does.
    """

    def __init__(
        self, core_count: int, memory_bytes: float, is_daemon: bool = False, gpu_identifier: str | None = None
    ) -> None:
        self._create_process = functools.partial(_WorkerProcess, core_count, memory_bytes, is_daemon, gpu_identifier)
        self._processes: set[_WorkerProcess] = set()
        self._idle_timers: dict[_WorkerProcess, threading.Timer] = {}
        atexit.register(self.kill_processes)

    def run_function(
        self, function: Callable[[], R], user_code_root: Path, check_cancellation: Callable[[], None]
    ) -> R:
        """Return `function()`, computed in a worker process. Any exception there is raised here as a FoldwiseError.

        Args:
            function: The work. It must be picklable by cloudpickle.
            user_code_root: The directory of the user's code, in which an error's line is named.
            check_cancellation: Called while waiting. If it raises, the process is killed.
        """
        import cloudpickle

        request = cloudpickle.dumps(function), user_code_root
        process = self._acquire_process()
        try:
            process.send_message(request)
            error, result = process.receive_response(check_cancellation)
        except BaseException:
            self._kill_process(process)
            raise
        timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self._kill_if_idle, [process])
        timer.daemon = True
        self._idle_timers[process] = timer
        timer.start()
        if error:
            raise error
        return result

    def kill_processes(self) -> None:
        """Kill every process, whether busy or idle."""
        for process in list(self._processes):
            self._kill_process(process)

    def _acquire_process(self) -> "_WorkerProcess":
        # Each dictionary operation is atomic, so an idle process goes either to one caller or to its timer.
        with suppress(KeyError):
            while True:
                process, timer = self._idle_timers.popitem()
                timer.cancel()
                if process.is_alive():
                    return process
                self._kill_process(process)
        process = self._create_process()
        self._processes.add(process)
        return process

    def _kill_if_idle(self, process: "_WorkerProcess") -> None:
        if self._idle_timers.pop(process, None):
            self._kill_process(process)

    def _kill_process(self, process: "_WorkerProcess") -> None:
        process.kill_tree()
        self._processes.discard(process)


@functools.cache
def get_shared_process_pool(gpu_identifier: str | None = None) -> ProcessPool:
    """Return the pool that runs single fits, on the GPU `gpu_identifier` if that is set.

    It outlives executors, so that its processes import libraries once.
    """
    # A fit on a GPU may start processes that load its batches, as it may on a machine with one GPU.
    is_daemon = gpu_identifier is None
    return ProcessPool(1, get_usable_memory() / get_cpu_count(), is_daemon, gpu_identifier)


class _WorkerProcess:
    """The parent's handle on a process that executes `run_worker`. Messages are pickles on its stdin and stdout."""

    def __init__(self, core_count: int, memory_bytes: float, is_daemon: bool, gpu_identifier: str | None) -> None:
        command = [sys.executable, "-c", _WORKER_PROGRAM, *map(str, sys.path)]
        environment = os.environ | dict.fromkeys(_THREAD_ENVIRONMENT_VARIABLES, str(core_count))
        if gpu_identifier is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu_identifier
        with block_sigint():
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._responses: SimpleQueue[bytes] = SimpleQueue()
        # Windows cannot wait on a pipe with a timeout, so a thread reads it.
        threading.Thread(target=self._read_responses, args=[self._process.stdout], daemon=True).start()
        self.send_message((os.getpid(), core_count, memory_bytes, is_daemon))

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_message(self, message: object) -> None:
        # If the process has died, `receive_response` reports it.
        with suppress(OSError):
            pickle.dump(message, self._stdin)
            self._stdin.flush()

    def receive_response(self, check_cancellation: Callable[[], None]) -> Any:
        while self.is_alive():
            with suppress(Empty):
                return pickle.loads(self._responses.get(timeout=_POLL_INTERVAL_SECONDS))
            check_cancellation()
        raise ProcessDiedError("its process died, perhaps for lack of memory.")

    def kill_tree(self) -> None:
        if self.is_alive():
            _kill_process_tree(self._process.pid)
        self._process.wait()
        with suppress(OSError):
            self._stdin.close()

    def _read_responses(self, stdout: IO[bytes]) -> None:
        with stdout, suppress(EOFError, OSError, pickle.UnpicklingError):
            if any(line.endswith(_READY_MARKER) for line in stdout):
                while True:
                    self._responses.put(pickle.load(stdout))


def run_worker() -> None:
    """Answer requests from stdin until the parent exits. This is the main function of a worker process."""
    import multiprocessing

    # Only the parent handles Ctrl-C and writes to the terminal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    sys.stdout = sys.stderr = Path(os.devnull).open("w+")  # noqa: SIM115 (open for the life of the process)
    for descriptor in (0, 1):
        os.dup2(sys.stdout.fileno(), descriptor)
    responses.write(_READY_MARKER)
    parent_pid, core_count, memory_bytes, is_daemon = pickle.load(requests)
    multiprocessing.current_process().daemon = is_daemon
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    set_resource_limits(core_count, memory_bytes)
    raise_gc_threshold()
    while requests.peek():
        pickle.dump(_answer_request(*pickle.load(requests)), responses)
        responses.flush()


def _answer_request(pickled_function: bytes, user_code_root: Path) -> bytes:
    try:
        return pickle.dumps((None, pickle.loads(pickled_function)()))
    except FoldwiseError as error:
        return pickle.dumps((error, None))
    except Exception as error:
        return pickle.dumps((FoldwiseError(describe_failure(error, user_code_root)), None))


def _exit_with_parent(parent_pid: int) -> None:
    """Kill this process and its descendants when the parent exits, even if the parent was killed."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill_process_tree(os.getpid())


def _kill_process_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
