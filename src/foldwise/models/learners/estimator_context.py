"""Recognizing an in-context estimator that is named by import path or is in the user's file, and its checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.models.learners.estimator_options import EstimatorOptions
from foldwise.models.learners.in_context import ContextLimits
from foldwise.pretrained.weights import Weights, register_directory
from foldwise.storage.keys import compute_file_digest
from foldwise.storage.store import Store

# The tables that TabICLv2 and TabPFN v2 were pretrained on. TabICL divides many classes among several passes itself.
LIMITS_BY_PACKAGE = {"tabicl": ContextLimits(48_000, 100), "tabpfn": ContextLimits(10_000, 500, 10)}
# On a CPU, TabPFN refuses more rows unless `ignore_pretraining_limits` is set.
_TABPFN_CPU_ROW_COUNT = 1_000


@dataclass(frozen=True)
class CheckpointFactory:
    """Calls `factory` with the one file of `weights`, wherever that is now, as its `model_path`."""

    factory: Callable[..., Any]
    weights: Weights

    def __call__(self) -> Any:
        return self.factory(model_path=str(self.weights.find_checkpoint_path()))


def find_context_limits(factory: Any, params: Settings, options: EstimatorOptions) -> ContextLimits | None:
    """Return the limits of the estimator `factory(**params)` under `options`, or None unless it is in-context."""
    package, limits = str(getattr(factory, "__module__", "")).partition(".")[0], None
    # The packages' other estimators fine-tune the weights.
    if getattr(factory, "__name__", "").lower() in (f"{package}classifier", f"{package}regressor"):
        limits = LIMITS_BY_PACKAGE.get(package)
    if not (bool(limits or options.has_context_settings) if options.in_context is None else options.in_context):
        return None
    limits = limits or ContextLimits()
    uses_gpu = options.device == "gpu" or "cuda" in str(params.get("device"))
    if package == "tabpfn" and not (uses_gpu or params.get("ignore_pretraining_limits")):
        limits = replace(limits, row_count=_TABPFN_CPU_ROW_COUNT)
    return ContextLimits(
        options.context_rows or limits.row_count,
        options.context_columns or limits.column_count,
        options.context_classes or limits.class_count,
    )


def resolve_checkpoint(path: Path, store: Store | None, source: str) -> Weights:
    """Return the weights in the file `path`, which the model file `source` names. `store`, if any, caches its hash."""
    if not (path := path.absolute()).is_file():
        raise FoldwiseError(f"{source}: estimator.checkpoint: there is no file {path}.")
    version = store.compute_content_key(path) if store else compute_file_digest(path)
    register_directory(version, path.parent)
    return Weights(version, (path.name,), path.parent)
