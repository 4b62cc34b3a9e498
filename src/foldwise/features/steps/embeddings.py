"""Sentence embeddings from a pretrained model."""

import functools
import re
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_cause
from foldwise.features.step import FileResolver, Outputs, split_matrix
from foldwise.features.steps.text import TextStep
from foldwise.pretrained.encoder_checks import require_complete_encoder
from foldwise.pretrained.hub import HubRepository
from foldwise.pretrained.loading import load_exclusively
from foldwise.pretrained.sources import BASELINE_NAME, WeightsSource, create_weights_source
from foldwise.pretrained.weights import Weights
from foldwise.storage.columns import Frame
from foldwise.storage.store import Store
from foldwise.utils.gpu import Device, get_gpu_device_name
from foldwise.utils.lazy_imports import require_extra
from foldwise.utils.torch_device import select_prediction_device

_MAX_CACHED_TEXTS = 1_000_000
_BATCH_SIZES = {"cpu": 32, "gpu": 128}
# Hugging Face's first encoders have no owner in their names. Any other such name is one of Sentence Transformers'.
_OWNERLESS_NAME_PATTERN = re.compile(
    r"(albert|camembert|xlnet|(distil)?bert|(distil|xlm-)?roberta)-(base|x*large)"
    r"(-(chinese|dbmdz|german|multilingual|(un)?cased|v\d|whole-word-masking))*"
)


class _VectorCache(dict[str, np.ndarray]):
    """The embedding of each text. It is pickled empty."""

    def __reduce__(self) -> tuple[type, tuple]:
        return _VectorCache, ()


class Embed(TextStep):
    """Replace each text with its sentence embedding, as `COLUMN_embed_N`. Requires the extra `embeddings`."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The Hugging Face name of a Sentence Transformers model. The default supports English only."""
    commit: str | None = None
    """A branch, tag or commit of `model`."""
    folder: str | None = None
    """The directory of a model in the safetensors format, relative to competition.toml, instead of `model`."""
    replace: bool = True
    """Drop the text columns."""
    device: Device = "cpu"
    """The device to run on. With a cluster, `gpu` uses a GPU worker. New rows are embedded on the CPU without a GPU."""

    _model_directory: Path | None = PrivateAttr(None)
    _source: WeightsSource | None = PrivateAttr(None)
    _exported_weights: Weights | None = PrivateAttr(None)
    _vector_cache: _VectorCache = PrivateAttr(default_factory=_VectorCache)

    @property
    def width(self) -> int:
        return 1_024 * len(self.columns)

    def with_files(self, find: FileResolver) -> Self:
        if self.folder:
            self._model_directory = find(f"{self.folder}/*.safetensors").parent
        return self

    def resolve_resources(self, store: Store) -> None:
        self._source = self._create_source(store)

    def dump_key_settings(self, include: set[str] | None = None) -> Settings:
        settings = super().dump_key_settings(include)
        return settings | {"commit": None} if self._source and self._source.is_pinned_main_branch else settings

    def get_resource_versions(self, store: Store) -> dict[str, str]:
        return {BASELINE_NAME: version} if (version := self._get_source().version) else {}

    def copy_for_worker(self, competition: Competition) -> Self | None:
        # On the CPU, a worker would give the step one core, and this machine gives it all.
        if self.device == "cpu":
            return None
        step = self.model_copy()
        step.detach_weights()
        return step

    def check_device(self) -> None:
        if self.device == "gpu":
            require_extra("torch", "embeddings")
            get_gpu_device_name("torch")

    def transform(self, frame: Frame, state: Any) -> Outputs:
        cache = self._vector_cache
        if len(cache) > _MAX_CACHED_TEXTS:
            cache.clear()
        outputs: Outputs = {}
        for name in self.columns:
            texts = frame.series(name).fill_null("").to_list()
            if new_texts := [text for text in dict.fromkeys(texts) if text not in cache]:
                encoder = _load_encoder(self)
                vectors = encoder.encode(new_texts, batch_size=_BATCH_SIZES[self.device], show_progress_bar=False)
                cache.update(zip(new_texts, vectors, strict=True))
            outputs |= split_matrix(f"{name}_embed", np.array([cache[text] for text in texts], np.float32))
        return outputs

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns if self.replace else []

    def has_cached_weights(self) -> bool:
        """Return whether the model is on this machine, without the network or a heavy import."""
        return self._get_source().is_cached()

    def fetch_weights(self) -> Weights:
        """Return the model's files, downloading them if necessary. Raise `WeightsUnavailableError` on failure."""
        return self._exported_weights or self._get_source().fetch_weights()

    def detach_weights(self) -> None:
        """Refer to the model only through its `Weights`, whose files `export` bundles."""
        self._exported_weights, self._source, self._model_directory = self.fetch_weights(), None, None

    def _get_source(self) -> WeightsSource:
        if self._source is None:
            self._source = self._create_source(None)
        return self._source

    def _create_source(self, store: Store | None) -> WeightsSource:
        directory = self._model_directory or Path(self.model)
        is_complete_name = "/" in self.model or _OWNERLESS_NAME_PATTERN.fullmatch(self.model)
        name = self.model if is_complete_name else f"sentence-transformers/{self.model}"
        repository = HubRepository(name, "SENTENCE_TRANSFORMERS_HOME")
        # Without modules.json, the library would silently replace the model's pooling with a mean.
        return create_weights_source(directory, repository, self.commit, store, ("config.json", "modules.json"))


def _load_encoder(step: Embed) -> Any:
    require_extra("sentence_transformers", "embeddings")
    weights = step.fetch_weights()
    try:
        return _load_weights(weights, select_prediction_device(step.device))
    except FoldwiseError:
        raise
    except Exception as error:  # Each file format has its own error types.
        name, cause = step.folder or step.model, format_cause(error)
        raise FoldwiseError(f"model: {name!r} could not be loaded: {cause}") from None


@functools.cache
def _load_weights(weights: Weights, device_name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    directory = weights.find_directory()
    with load_exclusively():
        encoder = SentenceTransformer(str(directory), device=device_name)
    module = encoder.transformers_model
    if module is not None and "config.json" in weights.file_names:
        # Sentence Transformers does not say which tensors were missing, so they are mapped once more.
        with load_exclusively(shows_warnings=False):
            details = type(module).from_pretrained(directory, output_loading_info=True)[1]
        require_complete_encoder(directory, encoder.tokenizer, details["missing_keys"])
    return encoder
