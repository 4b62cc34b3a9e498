"""Dropout with a generator for each shard, so that concurrent shards and fits are reproducible.

The encoder stays in evaluation mode, which turns off its own dropout and lets attention use its fused kernel. A hook on
each of its dropout modules applies the mask instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import numpy as np
import torch

_LEVEL_COUNT = 1 << 16

_current_dropout: ContextVar[Callable[[torch.Tensor], torch.Tensor] | None] = ContextVar("dropout", default=None)


def register_dropout_hooks(encoder: torch.nn.Module) -> None:
    """Make the dropout modules of `encoder` follow `use_dropout`."""
    for module in encoder.modules():
        if isinstance(module, torch.nn.Dropout):
            module.register_forward_hook(_transform_output)


@contextmanager
def use_dropout(rate: float, seed: Sequence[int]) -> Iterator[None]:
    """Apply dropout with `rate` on this thread, drawing the masks from `seed`."""
    token = _current_dropout.set(partial(apply_dropout, rate=rate, rng=np.random.default_rng(seed)) if rate else None)
    try:
        yield
    finally:
        _current_dropout.reset(token)


def apply_dropout(values: torch.Tensor, rate: float, rng: np.random.Generator) -> torch.Tensor:
    """Return `values` with a fraction `rate`, drawn from `rng`, set to 0, and the rest scaled to keep the mean."""
    if values.is_cuda:
        generator = torch.Generator(values.device).manual_seed(int(rng.integers(1 << 62)))
        return values * (torch.empty_like(values).bernoulli_(1 - rate, generator=generator) / (1 - rate))
    # One draw of 64 bits decides four elements, where PyTorch draws a number for each.
    levels = rng.bit_generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    mask = (levels >= round(rate * _LEVEL_COUNT)) * np.float32(1 / (1 - rate))
    return values * torch.from_numpy(mask).view(values.shape)


def _transform_output(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> torch.Tensor:
    dropout = _current_dropout.get()
    return dropout(output) if dropout else output
