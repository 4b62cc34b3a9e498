"""The base classes of learners that use PyTorch, and of those that start from pretrained weights."""

import importlib.util
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from pydantic import PrivateAttr

from foldwise.competition.problem_types import SingleTask
from foldwise.errors import FoldwiseError
from foldwise.models.learner import DeviceLearner, Job
from foldwise.pretrained.hub import HubRepository
from foldwise.pretrained.sources import WeightsSource, create_weights_source
from foldwise.pretrained.weights import Weights
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store
from foldwise.utils.lazy_imports import require_extra
from foldwise.utils.torch_device import TorchDevice, use_torch_device


class TorchLearner(DeviceLearner):
    """A learner whose first library is torch."""

    # PyTorch's thread count and random state are process-wide.
    needs_own_process: ClassVar[bool] = True

    def use_device(self, fit_context: Job) -> AbstractContextManager[TorchDevice]:
        """Return the context of a fit, which sets the thread count and seed of `fit_context` and yields the device."""
        return use_torch_device(self.device, fit_context.threads, fit_context.seed)


class PretrainedLearner(TorchLearner):
    """A learner with pretrained weights, which are part of its key. A subclass gives `model` a default.

    Attributes:
        expected_files: The files besides the tensors that its models normally have.
    """

    model: str
    """The Hugging Face name of the pretrained model."""
    commit: str | None = None
    """A branch, tag or commit of `model`."""
    folder: str | None = None
    """The directory of a saved model, relative to competition.toml, instead of `model`."""

    expected_files: ClassVar[tuple[str, ...]] = ("config.json",)

    _source: WeightsSource | None = PrivateAttr(None)

    def get_checkpoint_name(self, task: SingleTask) -> str | None:
        """Return the one file that a fit for `task` loads, or None if it loads a model in the transformers layout."""
        return None

    def resolve_weights(self, base_directory: Path, store: Store | None, source: str) -> str:
        """Find the weights without downloading them, and return the key of them and of the other settings.

        Args:
            base_directory: The directory that `folder` is relative to.
            store: The workspace, which caches hashes and records the first commit that it uses.
            source: The file to name in error messages.
        """
        self._source = self._create_source(base_directory, store, source)
        settings = self.dump_key_settings(type(self).model_fields.keys() - {"model", "commit", "folder"})
        return compute_key(settings, self._source.compute_key())

    def has_cached_weights(self, task: SingleTask) -> bool:
        """Return whether the weights for `task` are on this machine, without the network or a heavy import."""
        return self._get_source().is_cached(self.get_checkpoint_name(task))

    def find_cached_directory(self, task: SingleTask) -> Path | None:
        """Return the directory of the weights for `task` if they are on this machine, for estimates only."""
        return self._get_source().find_cached_directory(self.get_checkpoint_name(task))

    def fetch_weights(self, task: SingleTask) -> Weights:
        """Return the weights for `task`, downloading them if necessary. Raise `WeightsUnavailableError` on failure."""
        # A missing extra is reported before the download, and an installed one is not imported.
        for library in self.libraries:
            if not importlib.util.find_spec(library):
                require_extra(library, self.extra)
        return self._get_source().fetch_weights(self.get_checkpoint_name(task))

    def _get_source(self) -> WeightsSource:
        if self._source is None:
            self._source = self._create_source(Path(), None, "params")
        return self._source

    def _create_source(self, base_directory: Path, store: Store | None, source: str) -> WeightsSource:
        directory = base_directory / Path(self.folder or self.model).expanduser()
        if self.folder and not directory.is_dir():
            raise FoldwiseError(f"{source}: params.folder: there is no directory {directory}.")
        return create_weights_source(directory, HubRepository(self.model), self.commit, store, self.expected_files)
