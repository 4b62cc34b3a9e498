"""Loading an encoder and its tokenizer, once for all the fits in a process."""

import functools
import threading
from pathlib import Path
from typing import Any

import torch
import transformers

from foldwise.errors import FoldwiseError, format_cause
from foldwise.models.learners.transformer.settings import DEFAULT_MAX_LENGTH
from foldwise.models.learners.transformer.tokenization import SegmentTokenizer
from foldwise.pretrained.encoder_checks import require_complete_encoder
from foldwise.pretrained.loading import load_exclusively
from foldwise.pretrained.weights import Weights


class PretrainedEncoder:
    """The encoder saved in `directory`. It is never modified, so fits and fitted models share its tensors.

    Attributes:
        module: The library's model, in float32 and in evaluation mode, without gradients.
        uses_segment_types: Whether it takes `token_type_ids`.
    """

    def __init__(self, directory: Path) -> None:
        try:
            # The library would warn that the checkpoint's pretraining head is unused.
            with load_exclusively(shows_warnings=False):
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
                module, details = transformers.AutoModel.from_pretrained(
                    directory, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
                )
        except Exception as error:  # Each file format has its own error types.
            cause = format_cause(error)
            raise FoldwiseError(f"model: transformers cannot load the encoder in {directory}: {cause}") from None
        if module.config.is_encoder_decoder or module.main_input_name != "input_ids":
            raise FoldwiseError(f"model: {directory} has model_type={module.config.model_type!r}, not a text encoder.")
        require_complete_encoder(directory, self._tokenizer, details["missing_keys"])
        self.module: Any = module.eval().requires_grad_(False)
        self.uses_segment_types = getattr(module.config, "type_vocab_size", 0) > 1
        self._segment_tokenizers: dict[int, SegmentTokenizer] = {}
        self._tokenizer_lock = threading.Lock()

    def get_tokenizer(self, max_length: int | None) -> SegmentTokenizer:
        """Return the shared tokenizer for the setting `max_length`."""
        limit = self._tokenizer.model_max_length
        limit = min(limit, getattr(self.module.config, "max_position_embeddings", limit))
        if max_length and max_length > limit:
            raise FoldwiseError(f"max_length={max_length} is above the encoder's limit of {limit} tokens.")
        length = max_length or min(DEFAULT_MAX_LENGTH, limit)
        tokenizer = SegmentTokenizer(self._tokenizer, length, self._tokenizer_lock)
        return self._segment_tokenizers.setdefault(length, tokenizer)


def load_encoder(weights: Weights) -> PretrainedEncoder:
    """Return the encoder of `weights`, which is cached."""
    with load_exclusively():
        return _load_cached_encoder(weights.find_directory(), weights.version)


@functools.lru_cache(2)
def _load_cached_encoder(directory: Path, version: str) -> PretrainedEncoder:
    """Load the encoder in `directory`. `version` only invalidates the cache."""
    return PretrainedEncoder(directory)
