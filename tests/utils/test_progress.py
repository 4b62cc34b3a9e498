"""The progress bar's lock."""

import threading

from tqdm import tqdm

from foldwise.utils.progress import get_tqdm_class


def test_progress_bar_uses_thread_lock_that_tqdm_does_not_share():
    lock = get_tqdm_class().get_lock()
    assert isinstance(lock, type(threading.RLock()))
    assert tqdm.get_lock() is not lock
