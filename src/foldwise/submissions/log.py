"""The append-only submission log: one record per written file, and one per later annotation of a file."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from foldwise.config.toml_files import read_text
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.storage.atomic import write_atomically, write_text
from foldwise.storage.keys import compute_key
from foldwise.storage.store import FORMAT_VERSION, Store, parse_record

SHORT_HASH_LENGTH = 8

LogEntry = dict[str, Any]


def format_reference(entry: LogEntry) -> str:
    """Return the NAME@hash reference of `entry`."""
    return f"{entry['name']}@{entry['hash'][:SHORT_HASH_LENGTH]}"


class SubmissionLog:
    """The file `submissions/log.jsonl` in the workspace of `store`, and the archived copy of each submission.

    Each line is also stored under `runs/log`, in a file named by its hash. Those merge by copying, so a line is not
    lost when another log replaces this one.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._path = store.root / "submissions" / "log.jsonl"
        self._backup_directory = store.get_result_directory("log", "")

    def read_entries(self) -> list[LogEntry]:
        """Return an entry for each written file, oldest first, merged with the annotations of its content hash."""
        records = [parse_record(line, self._path) for line in self._read_lines()]
        annotations: dict[str, LogEntry] = {}
        for record in records:
            if "name" not in record:
                annotations.setdefault(record["hash"], {}).update(record)
        return [record | annotations.get(record["hash"], {}) for record in records if "name" in record]

    def find_entry(self, reference: str) -> LogEntry:
        """Return the latest entry that matches `reference`, which is NAME or NAME@hash. Raise if there is none."""
        name, _, hash_prefix = reference.partition("@")
        entries = self.read_entries()
        # The latest entry of a name may be a teammate's, so the file that now has the name takes precedence.
        current_file = self._path.with_name(f"{name}.csv")
        current_hash = self._store.compute_content_key(current_file) if current_file.is_file() else None
        current_entries = [entry for entry in entries if entry["hash"] == current_hash]
        for entry in reversed(entries + current_entries):
            if entry["hash"].startswith(hash_prefix) if hash_prefix else entry["name"] == name:
                return entry
        valid_references = [format_reference(entry) if hash_prefix else entry["name"] for entry in entries]
        raise FoldwiseError(f"The log has no submission {reference!r}. {suggest_name(reference, valid_references)}")

    def add_entry(self, entry: LogEntry, file: Path) -> None:
        """Archive `file` and append `entry`. The caller must hold the "submissions" lock."""
        if not self.get_archived_path(entry).exists():
            with write_atomically(self.get_archived_path(entry)) as temporary_path:
                shutil.copyfile(file, temporary_path)
        # A command that was killed between logging its file and renaming it has already appended this entry.
        entries = self.read_entries()
        if not entries or any(entries[-1][field] != entry[field] for field in ("name", "hash", "key")):
            self._append_record(entry)

    def annotate_entry(self, entry: LogEntry, **fields: object) -> None:
        """Add `fields` to every entry that has the content hash of `entry`."""
        with self._store.acquire_lock("submissions"):
            self._append_record({"hash": entry["hash"], **fields})

    def get_archived_path(self, entry: LogEntry) -> Path:
        """Return the path under `runs/` of the copy of the file that `entry` describes."""
        return self._store.get_result_directory("submissions", entry["hash"]).with_suffix(".csv")

    def _append_record(self, record: LogEntry) -> None:
        new_line = json.dumps({"format": FORMAT_VERSION} | record | {"logged": datetime.now(UTC).isoformat()})
        lines = [*self._read_lines(), new_line]
        backups = self._list_backups()
        for line in lines:
            if compute_key(line) not in backups:
                write_text(self._backup_directory / f"{compute_key(line)}.json", line)
        write_text(self._path, "".join(f"{line}\n" for line in lines))

    def _list_backups(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self._backup_directory.glob("[!.]*.json"))}

    def _read_lines(self) -> list[str]:
        """Return the lines of the log, and any stored lines that it lacks, oldest first."""
        text = read_text(self._path) if self._path.exists() else ""
        lines = [line for line in map(str.strip, text.split("\n")) if line]
        keys = set(map(compute_key, lines))
        restored_lines = [read_text(path) for key, path in self._list_backups().items() if key not in keys]
        if not restored_lines:
            return lines
        # On a tie, a line that the user edited comes after its original, and so overrides it.
        return sorted([*restored_lines, *lines], key=self._parse_timestamp)

    def _parse_timestamp(self, line: str) -> str:
        """Return the time of `line` in ISO format. An annotation from version 0.1.0 has none, and sorts first."""
        record = parse_record(line, self._path)
        return record.get("logged", record.get("written", ""))
