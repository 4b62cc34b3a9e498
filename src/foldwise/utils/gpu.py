"""GPU detection. Each library is queried separately, because some silently fall back to the CPU."""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.errors import FoldwiseError

Device = Literal["cpu", "gpu"]


class NoGpuError(FoldwiseError):
    """A GPU was requested from a library that cannot use one on this machine."""


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU. `identifier` selects it in CUDA_VISIBLE_DEVICES, and `uuid` is the same in every container."""

    identifier: str
    uuid: str


def list_visible_gpus() -> list[Gpu]:
    """Return the NVIDIA GPUs that CUDA_VISIBLE_DEVICES allows this process to use. No library is imported."""
    uuids = _query_gpu_uuids()
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [Gpu(uuid, uuid) for uuid in uuids]
    gpus = []
    for identifier in dict.fromkeys(map(str.strip, setting.split(","))):
        if identifier.isdecimal() and int(identifier) < len(uuids):
            gpus.append(Gpu(identifier, uuids[int(identifier)]))
        elif uuids and identifier.startswith(("GPU-", "MIG-")):
            gpus.append(Gpu(identifier, identifier))
        else:
            # CUDA too ignores everything from the first invalid entry on.
            break
    return gpus


@functools.cache
def _query_gpu_uuids() -> tuple[str, ...]:
    if not (program := shutil.which("nvidia-smi")):
        return ()
    process = subprocess.run([program, "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return () if process.returncode else tuple(process.stdout.split())


@functools.cache
def get_gpu_device_name(library: str) -> str:
    """Return the name that `library` uses for its GPU device. Raise `NoGpuError` if it has none."""
    detect_device, requirement = _DEVICE_DETECTORS[library]
    if device_name := detect_device():
        return device_name
    raise NoGpuError(f'device: "gpu" is set, but {library} finds none on this machine. It requires {requirement}.')


def find_gpu_enabled_libraries(libraries: list[str]) -> list[str]:
    """Return those of `libraries` that can use an NVIDIA GPU. Without an NVIDIA driver, none is imported."""
    if not shutil.which("nvidia-smi"):
        return []
    return [library for library in libraries if importlib.util.find_spec(library) and _DEVICE_DETECTORS[library][0]()]


def _detect_xgboost_device() -> str:
    import xgboost

    if xgboost.build_info()["USE_CUDA"]:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(xgboost.core.XGBoostError):
            booster = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
            if json.loads(booster.save_config())["learner"]["generic_param"]["device"] != "cpu":
                return "cuda"
    return ""


def _detect_catboost_device() -> str:
    from catboost.utils import get_gpu_device_count

    return "GPU" if get_gpu_device_count() else ""


def _detect_lightgbm_device() -> str:
    import lightgbm

    values = np.arange(100.0)
    # A LightGBM build supports OpenCL (named "gpu"), CUDA, or neither.
    for device_name in ("gpu", "cuda"):
        with contextlib.suppress(lightgbm.basic.LightGBMError):
            lightgbm.train({"device_type": device_name, "verbosity": -1}, lightgbm.Dataset(values[:, None], values), 1)
            return device_name
    return ""


def _detect_torch_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else ""


# By library: a function that returns its GPU device name or "", and what it requires in order to use a GPU.
_DEVICE_DETECTORS: dict[str, tuple[Callable[[], str], str]] = {
    "xgboost": (_detect_xgboost_device, "an NVIDIA driver, and the package xgboost instead of xgboost-cpu"),
    "catboost": (_detect_catboost_device, "an NVIDIA driver"),
    "lightgbm": (_detect_lightgbm_device, "an OpenCL driver, or a CUDA build of LightGBM"),
    "torch": (_detect_torch_device, "an NVIDIA driver, and a CUDA build of torch"),
}
