"""Handling of Ctrl-C (SIGINT). A library that is interrupted while it loads may swallow or replace the exception."""

import contextlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from queue import SimpleQueue
from types import FrameType

_RETRY_INTERVAL_SECONDS = 0.02


class _DeferringHandler:
    """Raises KeyboardInterrupt, except during an import. Then a thread resends the signal until the import ends."""

    def __init__(self) -> None:
        self.is_pending = False
        self._is_retry = False
        # Unlike starting a thread or setting an event, SimpleQueue.put is safe in a signal handler.
        self._retry_requests: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._resend_signals, daemon=True).start()

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        is_retry, self._is_retry = self._is_retry, False
        if is_retry and not self.is_pending:
            return
        is_second_press = self.is_pending and not is_retry
        filenames = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        self.is_pending = not is_second_press and any(name.startswith("<frozen importlib") for name in filenames)
        if not self.is_pending:
            raise KeyboardInterrupt
        self._retry_requests.put(None)

    def _resend_signals(self) -> None:
        while True:
            self._retry_requests.get()
            time.sleep(_RETRY_INTERVAL_SECONDS)
            if not self.is_pending:
                continue
            self._is_retry = True
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def defer_sigint_during_imports() -> None:
    """Delay Ctrl-C until a running import has ended, unless it is pressed twice. For foldwise's own processes only.

    During an import, KeyboardInterrupt may be swallowed, or leave the import lock held so that other threads hang.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _DeferringHandler())


@contextlib.contextmanager
def preserve_keyboard_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on exit if SIGINT arrived in the block, even if the block caught the exception."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    was_interrupted = False

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        handler(signal_number, frame)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if was_interrupted:
            if isinstance(handler, _DeferringHandler):
                handler.is_pending = False
            raise KeyboardInterrupt


@contextlib.contextmanager
def block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread and in any process that it starts. On Windows, do nothing."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
