"""The Hugging Face Hub and its local cache.

The cache is read through its documented layout, since importing `huggingface_hub` would slow down every command.
"""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from foldwise.errors import FoldwiseError, format_cause
from foldwise.utils.lazy_imports import require_extra

logger = logging.getLogger(__name__)

_COMMIT_PATTERN = re.compile("[0-9a-f]{40}")
_TIMEOUT_SECONDS = 20


def is_commit_hash(revision: str | None) -> bool:
    """Return whether `revision` is a full commit hash, as opposed to a branch or a tag."""
    return bool(revision and _COMMIT_PATTERN.fullmatch(revision))


class WeightsUnavailableError(FoldwiseError):
    """Pretrained weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True)
class HubRepository:
    """The model repository `name`. `cache_variable` is an environment variable that overrides the cache directory."""

    name: str
    cache_variable: str = "HF_HUB_CACHE"

    def get_snapshot_directory(self, commit: str) -> Path:
        """Return the directory for the cached files of `commit`, which need not exist."""
        return self._get_directory() / "snapshots" / commit

    def find_cached_commit(self, revision: str | None) -> str | None:
        """Return the commit of the branch, tag or commit `revision`, if it is known without the network."""
        if is_commit_hash(revision):
            return revision
        path = self._get_directory() / "refs" / (revision or "main")
        return path.read_text("ascii").strip() if path.is_file() else None

    def fetch_listing(self, revision: str | None) -> tuple[str, dict[str, int]]:
        """Return the commit of `revision` on the Hub, and the size in bytes of each of its files, by name."""
        hub = require_extra("huggingface_hub", "pretrained")
        try:
            details = hub.model_info(self.name, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS)
        except Exception as error:  # The types depend on the HTTP library of the installed huggingface_hub.
            raise self._create_error(error) from None
        return details.sha, {file.rfilename: file.size or 0 for file in details.siblings}

    def download_files(self, commit: str, file_sizes: dict[str, int], revision: str | None) -> None:
        """Announce and download those files of `file_sizes` that the cache lacks.

        Args:
            commit: The commit to download from.
            file_sizes: The size in bytes of each file, by name.
            revision: The branch or tag, or None for the main branch, that `commit` was resolved from.
        """
        hub, directory = require_extra("huggingface_hub", "pretrained"), self.get_snapshot_directory(commit)
        # The largest file goes last, so a snapshot that has its weights is complete.
        names = sorted((name for name in file_sizes if not (directory / name).is_file()), key=file_sizes.__getitem__)
        if names:
            megabytes = sum(file_sizes[name] for name in names) / 1e6
            logger.info(f"Downloading {self.name} ({megabytes:,.0f} MB) from Hugging Face to {self._get_cache()}.")
        try:
            for name in names:
                hub.hf_hub_download(self.name, name, revision=commit, cache_dir=self._get_cache())
            if not self.find_cached_commit(revision):
                # A download by branch name makes the library record the branch's commit.
                smallest_name = min(file_sizes, key=file_sizes.__getitem__)
                hub.hf_hub_download(self.name, smallest_name, revision=revision, cache_dir=self._get_cache())
        except Exception as error:
            raise self._create_error(error) from None

    def _get_cache(self) -> Path:
        home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
        cache = os.environ.get(self.cache_variable) or os.environ.get("HF_HUB_CACHE") or Path(home) / "hub"
        return Path(cache).expanduser()

    def _get_directory(self) -> Path:
        return self._get_cache() / f"models--{self.name.replace('/', '--')}"

    def _create_error(self, error: Exception) -> WeightsUnavailableError:
        cause = format_cause(error).rstrip(".") or type(error).__name__
        return WeightsUnavailableError(
            f"model={self.name!r} is not in {self._get_cache()}, and could not be downloaded from Hugging Face: "
            f"{cause}. Check the name and the connection, or set `folder` to a directory that has the model's files."
        )
