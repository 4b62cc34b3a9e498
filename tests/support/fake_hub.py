"""A stand-in for `huggingface_hub` that serves files from memory into a cache with the real layout."""

import hashlib
import sys
from pathlib import Path
from types import SimpleNamespace

MODEL_FILES = {"config.json": "{}", "model.safetensors": "the first weights"}


class FakeHub:
    """Every repository has the commits made by `publish_commit`. `requests` lists each listing and download."""

    def __init__(self, monkeypatch, cache_directory):
        self.cache_directory, self.requests, self.is_online = cache_directory, [], True
        self._commits = {}
        monkeypatch.setenv("HF_HUB_CACHE", str(cache_directory))
        monkeypatch.delenv("SENTENCE_TRANSFORMERS_HOME", raising=False)
        # Equal files have equal commits, so a directory that an earlier test registered would be found first.
        monkeypatch.setattr("foldwise.pretrained.weights._known_directories", {})
        monkeypatch.setitem(sys.modules, "huggingface_hub", self)

    def publish_commit(self, files):
        """Make `files`, texts by name, the main branch, and return their commit."""
        self._main_commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self._commits[self._main_commit] = files
        return self._main_commit

    def model_info(self, name, revision, files_metadata, timeout):
        commit = self._handle_request("listing", revision)
        files = [SimpleNamespace(rfilename=path, size=len(text)) for path, text in self._commits[commit].items()]
        return SimpleNamespace(sha=commit, siblings=files)

    def hf_hub_download(self, name, file_name, revision, cache_dir):
        commit = self._handle_request(file_name, revision)
        files = {f"snapshots/{commit}/{file_name}": self._commits[commit][file_name]}
        if revision != commit:
            files[f"refs/{revision or 'main'}"] = commit
        for relative_path, text in files.items():
            path = Path(cache_dir, f"models--{name.replace('/', '--')}", relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def _handle_request(self, description, revision):
        self.requests.append(description)
        if not self.is_online:
            raise ConnectionError("no route to the host")
        return revision or self._main_commit
