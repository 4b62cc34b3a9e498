"""A machine that seems to have several GPUs, for tests of their allocation."""

import os
import time
import uuid
from pathlib import Path


def write_fake_driver(directory, gpu_count):
    """Write an nvidia-smi that lists `gpu_count` GPUs into `directory`. Return a PATH that has it, and the UUIDs."""
    uuids = [f"GPU-{uuid.uuid4()}" for _ in range(gpu_count)]
    program = Path(directory, "nvidia-smi")
    program.write_text("#!/bin/sh\n" + "".join(f"echo {name}\n" for name in uuids))
    program.chmod(0o755)
    return f"{directory}{os.pathsep}{os.environ['PATH']}", uuids


def create_gpu_function(directory, gpu_count):
    """Return a task's function that returns its GPU once `gpu_count` are in use. It fails if another task has it."""

    def occupy_gpu(_):
        name = os.environ["CUDA_VISIBLE_DEVICES"]
        (directory / f"busy-{name}").touch(exist_ok=False)
        (directory / f"used-{name}").touch()
        deadline = time.monotonic() + 60
        while len(list(directory.glob("used-*"))) < gpu_count:
            assert time.monotonic() < deadline, "the tasks did not run concurrently"
            time.sleep(0.02)
        time.sleep(0.05)
        (directory / f"busy-{name}").unlink()
        return name

    return occupy_gpu
