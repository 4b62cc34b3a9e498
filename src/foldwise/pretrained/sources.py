"""Where a step or learner gets its weights. A source is created and keyed without the network or a heavy import."""

from abc import ABC, abstractmethod
from pathlib import Path

from foldwise.config.baselines import Baselines
from foldwise.pretrained.hub import HubRepository, WeightsUnavailableError, is_commit_hash
from foldwise.pretrained.weights import Weights, list_files, register_directory, select_files
from foldwise.storage.keys import compute_file_digest, compute_key
from foldwise.storage.store import Store

# The name of the weights among a definition's baselines.
BASELINE_NAME = "model"
_SINGLE_TENSOR_FILES = {"model.safetensors", "pytorch_model.bin"}


class WeightsSource(ABC):
    """One version of a pretrained model. A `checkpoint` argument selects that single file instead of the whole model.

    Attributes:
        version: The commit or the hash of the contents. It is None before a model's first download.
        is_pinned_main_branch: Whether the setting `commit` is keyed as if the main branch were at that commit.
    """

    version: str | None
    is_pinned_main_branch = False

    def __init__(self) -> None:
        self._fetched_weights: dict[str | None, Weights] = {}

    @abstractmethod
    def compute_key(self) -> str:
        """Return a key that changes with the weights, but not with their first download or their location."""

    @abstractmethod
    def find_cached_directory(self, checkpoint: str | None = None) -> Path | None:
        """Return the directory of the weights, if they are on this machine."""

    def is_cached(self, checkpoint: str | None = None) -> bool:
        """Return whether the weights are on this machine."""
        return self.find_cached_directory(checkpoint) is not None

    def fetch_weights(self, checkpoint: str | None = None) -> Weights:
        """Return the weights, downloading them if necessary. Raise `WeightsUnavailableError` if that fails."""
        if checkpoint not in self._fetched_weights:
            self._fetched_weights[checkpoint] = self._create_weights(checkpoint)
        return self._fetched_weights[checkpoint]

    @abstractmethod
    def _create_weights(self, checkpoint: str | None) -> Weights: ...


class DirectorySource(WeightsSource):
    """The model saved in `directory`. `store`, if any, caches the hashes of its files."""

    version: str

    def __init__(self, directory: Path, store: Store | None = None) -> None:
        super().__init__()
        self._directory, self._file_names = directory.absolute(), list_files(directory)
        compute_digest = store.compute_content_key if store else compute_file_digest
        # The tokenizer and the pooling settings change the results as the tensors do.
        self.version = compute_key({name: compute_digest(directory / name) for name in self._file_names})
        register_directory(self.version, self._directory)

    def compute_key(self) -> str:
        return self.version

    def find_cached_directory(self, checkpoint: str | None = None) -> Path | None:
        return self._directory if select_files(self._file_names, checkpoint) else None

    def _create_weights(self, checkpoint: str | None) -> Weights:
        if file_names := select_files(self._file_names, checkpoint):
            return Weights(self.version, file_names, self._directory)
        raise WeightsUnavailableError(f"folder: {self._directory} has no {_describe_files(checkpoint)}.")


class HubSource(WeightsSource):
    """A model on the Hugging Face Hub, at the cache's commit, or else at the commit that the workspace first used.

    Args:
        repository: The model.
        revision: A branch, tag or commit, or None for the main branch.
        baselines: Where the workspace records the first commit.
        expected_files: Files that such a model normally has. If the cache lacks one, the Hub is asked for it.
    """

    def __init__(
        self,
        repository: HubRepository,
        revision: str | None = None,
        baselines: Baselines | None = None,
        expected_files: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self._repository, self._revision, self._baselines = repository, revision, baselines
        self._expected_files = expected_files
        self.version = repository.find_cached_commit(revision) or self._find_baseline_commit()

    def pin_commit(self, commit: str | None) -> None:
        """Use `commit` in place of the main branch's latest, with the key that the branch has at that commit."""
        self.version, self.is_pinned_main_branch = commit, True

    def compute_key(self) -> str:
        return compute_key(self._repository.name, self._revision, self.record_version())

    def find_cached_directory(self, checkpoint: str | None = None) -> Path | None:
        is_cached = self._list_cached_files(checkpoint)
        return self._repository.get_snapshot_directory(str(self.version)) if is_cached else None

    def _create_weights(self, checkpoint: str | None) -> Weights:
        self.version = self.version or self._repository.find_cached_commit(self._revision)
        file_names = self._list_cached_files(checkpoint)
        is_complete = _SINGLE_TENSOR_FILES & set(file_names) and set(self._expected_files) <= set(file_names)
        if not (file_names if checkpoint else is_complete):
            try:
                file_names = self._download_files(checkpoint)
            except WeightsUnavailableError:
                # Offline, there is no telling whether the model has the expected files at all.
                if not file_names:
                    raise
        self.record_version()
        commit = str(self.version)
        return Weights(commit, file_names, self._repository.get_snapshot_directory(commit), self._repository)

    def _download_files(self, checkpoint: str | None) -> tuple[str, ...]:
        is_first_download = self.version is None
        commit, file_sizes = self._repository.fetch_listing(self.version or self._revision)
        if not (file_names := select_files(file_sizes, checkpoint)):
            raise WeightsUnavailableError(f"model={self._repository.name!r} has no {_describe_files(checkpoint)}.")
        selected_sizes = {name: file_sizes[name] for name in file_names}
        self._repository.download_files(commit, selected_sizes, self._revision if is_first_download else commit)
        self.version = commit
        return file_names

    def _list_cached_files(self, checkpoint: str | None) -> tuple[str, ...]:
        if not self.version:
            return ()
        return select_files(list_files(self._repository.get_snapshot_directory(self.version)), checkpoint)

    def _find_baseline_commit(self) -> str | None:
        entries = self._baselines.read_entries().get(BASELINE_NAME, []) if self._baselines else []
        return min((entry["version"] for entry in entries), default=None)

    def record_version(self) -> dict[str, str]:
        """Make the commit the baseline if there is none, and return it by name if it differs from the baseline."""
        versions = {BASELINE_NAME: self.version} if self.version else {}
        return self._baselines.find_changes(versions) if self._baselines else versions


def create_weights_source(
    directory: Path,
    repository: HubRepository,
    revision: str | None,
    store: Store | None,
    expected_files: tuple[str, ...],
) -> WeightsSource:
    """Return the source for `directory` if that exists, and otherwise for `repository` at `revision`.

    `store` is the workspace, which caches hashes and records first commits. `expected_files` is as for `HubSource`.
    """
    if directory.is_dir():
        return DirectorySource(directory, store)
    if not store:
        return HubSource(repository, revision, None, expected_files)
    own, main = (Baselines(store.root, compute_key("weights", repository.name, name)) for name in (revision, None))
    # A commit that was used before the main branch keeps its own key, so that neither order outdates a result.
    if is_commit_hash(revision) and main.read_entries() and not own.read_entries():
        source = HubSource(repository, None, main, expected_files)
        source.pin_commit(revision)
    else:
        source = HubSource(repository, revision, own, expected_files)
    source.record_version()
    return source


def _describe_files(checkpoint: str | None) -> str:
    return f"file {checkpoint!r}" if checkpoint else "PyTorch weights (*.safetensors or pytorch_model.bin)"
