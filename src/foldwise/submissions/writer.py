"""Writing `submissions/NAME.csv`."""

import logging
import shutil
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError
from foldwise.models.runs import Run
from foldwise.storage.atomic import write_atomically, write_text
from foldwise.storage.keys import compute_key
from foldwise.submissions.log import SHORT_HASH_LENGTH, LogEntry, SubmissionLog, format_reference

if TYPE_CHECKING:
    from foldwise.submissions.formats import SubmissionFormat

logger = logging.getLogger(__name__)

# Increment this when the same predictions and sample would give another file.
_REVISION = 1


class SubmissionWriter:
    """Writes the submissions of `competition`, and records each in `log`."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition
        self._store = competition.store
        self.log = SubmissionLog(self._store)

    @cached_property
    def submission_format(self) -> "SubmissionFormat":
        # Deferred, because it imports polars, which a command with nothing to write does not need.
        from foldwise.submissions.format_selection import create_submission_format

        return create_submission_format(self._competition)

    def get_submission_path(self, name: str) -> Path:
        """Return the submission path for `name`: a model, an ensemble or a NAME@key reference."""
        return self._store.root / "submissions" / f"{name.replace('@', '.')}.csv"

    def write_submission(self, name: str, run: Run) -> Path:
        """Write the submission of `run` under `name`, unless the file is up to date, and return its path."""
        path, sample_path = self.get_submission_path(name), self._competition.sample_file
        key = compute_key(run.key, sample_path and self._competition.compute_file_key(sample_path))
        with self._store.acquire_lock("submissions"):
            old_hash = self._store.compute_content_key(path) if path.is_file() else None
            old_entries = [entry for entry in self.log.read_entries() if entry["hash"] == old_hash]
            is_logged = any(entry["key"] == key and entry["name"] == path.stem for entry in old_entries)
            if is_logged and self._get_marker_path(key, old_hash).exists():
                return path
            with write_atomically(path) as temporary_path:
                new_hash = self._write_csv(run, temporary_path)
                if old_hash and not old_entries and old_hash != new_hash:
                    backup = path.rename(path.with_name(f"{path.stem}.{old_hash[:SHORT_HASH_LENGTH]}.csv"))
                    logger.warning(f"{path.name} was edited or not written by foldwise. It is kept as {backup.name}.")
                entry = {
                    "name": path.stem,
                    "hash": new_hash,
                    "key": key,
                    "run": run.key,
                    "members": run.record.get("members", {}),
                    "metric": run.record["metric"],
                    "score": run.score,
                    "written": datetime.now(UTC).isoformat(timespec="seconds"),
                }
                if not is_logged or new_hash != old_hash:
                    self.log.add_entry(entry, temporary_path)
            write_text(self._get_marker_path(key, new_hash), "")
        return path

    def ensure_archived_file(self, entry: LogEntry) -> Path:
        """Return the path of the archived copy of `entry`, rebuilding the copy from its run if it is missing."""
        path = self.log.get_archived_path(entry)
        if not path.exists():
            run = Run.find_by_key(self._store, entry["run"])
            with write_atomically(path) as temporary_path:
                if not run or self._write_csv(run, temporary_path) != entry["hash"]:
                    reference = format_reference(entry)
                    raise FoldwiseError(f"{reference} is missing from runs/submissions, and cannot be rebuilt.")
        return path

    def export_submission(self, reference: str, output_path: Path) -> None:
        """Copy the logged submission `reference`, which is NAME or NAME@hash, to `output_path`."""
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(self.ensure_archived_file(self.log.find_entry(reference)), temporary_path)

    def _get_marker_path(self, key: str, content_hash: str | None) -> Path:
        """Return the file whose presence shows that the submission `key` has `content_hash` in the current format.

        A file without one is built again, and is logged again only if it then differs.
        """
        settings = self._competition.spec.dump_key_settings(include={"submission", "query"})
        return self._store.root / ".cache" / "submissions" / compute_key(_REVISION, key, content_hash, settings)

    def _write_csv(self, run: Run, path: Path) -> str:
        """Write the submission of `run` to `path`, and return its content hash."""
        table = self.submission_format.build_submission(run.read_test_predictions(), run.decision_rule)
        table.write_csv(path, include_header=self.submission_format.sample.has_header)
        return self._store.compute_content_key(path)
