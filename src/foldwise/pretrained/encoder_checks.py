"""Rejecting an incomplete text encoder, which the transformers library would load without an error."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from foldwise.errors import FoldwiseError, format_names


def require_complete_encoder(directory: Path, tokenizer: Any, missing_names: Iterable[str]) -> None:
    """Raise if the encoder in `directory` has an empty `tokenizer`, or uses one of the parameters `missing_names`."""
    # The library would initialize these at random, and differently whenever it loads the model.
    if used_names := sorted(name for name in missing_names if not is_pooler_parameter(name)):
        raise FoldwiseError(f"model: the weights in {directory} lack {format_names(used_names)}.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise FoldwiseError(f"model: {directory} has no tokenizer files. Save the tokenizer with the model.")


def is_pooler_parameter(name: str) -> bool:
    """Return whether the parameter `name` belongs to the encoder's own pooling layer, whose output is not used."""
    return name.startswith("pooler.")
