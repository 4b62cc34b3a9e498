"""Waiting for, inspecting and killing processes."""

import contextlib
import time

import psutil


def wait_until(condition, timeout=60):
    """Poll `condition` for at most `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after timeout={timeout} s."
        time.sleep(0.05)
    return result


def is_process_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_tree(root):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
