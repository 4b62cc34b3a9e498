"""Keying inputs that become known only when code runs, such as the files that it opens.

A key is needed before the code runs, and must not change merely because an input was then discovered. The first
version seen of each input is therefore stored as its baseline, and a key includes only the inputs that differ from it.
"""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from foldwise.storage.atomic import write_text
from foldwise.storage.keys import compute_key


@dataclass(frozen=True)
class Baselines:
    """The baselines of the inputs of one definition, whose key is `owner_key`, in the workspace `root`."""

    root: Path
    owner_key: str

    def read_entries(self) -> dict[str, list[dict[str, str]]]:
        """Return the stored entries of each input, by name. Merging two workspaces may give an input several."""
        paths = {path.name: path for directory in self._directories for path in directory.glob("[!.]*.json")}
        entries: dict[str, list[dict[str, str]]] = {}
        for path in paths.values():
            with contextlib.suppress(OSError, ValueError, LookupError):
                entry = json.loads(path.read_bytes())
                entries.setdefault(entry["name"], []).append(entry)
        return entries

    def write_entry(self, name: str, version: str, **details: str) -> None:
        """Store `version` of the input `name`, with any `details` that help to find it again."""
        text = json.dumps({"name": name, "version": version, **details})
        for directory in self._directories:
            # A read-only workspace can still predict.
            with contextlib.suppress(OSError):
                write_text(directory / f"{compute_key(name, version)}.json", text)

    def find_changes(self, versions: dict[str, str]) -> dict[str, str]:
        """Return the `versions`, by name, that differ from their baselines. An input without one gets its first."""
        entries = self.read_entries() if versions else {}
        for name in versions.keys() - entries.keys():
            self.write_entry(name, versions[name])
        return {
            name: version
            for name, version in versions.items()
            if any(entry["version"] != version for entry in entries.get(name, []))
        }

    @property
    def _directories(self) -> list[Path]:
        """Both runs and cached steps depend on a baseline, and either directory may be deleted without the other."""
        return [self.root / parent / "dependencies" / self.owner_key for parent in (".cache", "runs")]
