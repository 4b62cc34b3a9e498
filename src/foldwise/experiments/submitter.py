"""`submit`: uploading a submission to Kaggle without duplicates, and logging its score."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from foldwise.competition.paths import COMPETITION_FILE
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError
from foldwise.submissions.kaggle import KaggleClient, KaggleSubmission
from foldwise.submissions.log import SHORT_HASH_LENGTH, LogEntry, format_reference

logger = logging.getLogger(__name__)

_MAX_POLL_INTERVAL_SECONDS = 15
_MIN_POLL_TIMEOUT_SECONDS = 0.5


class Submitter:
    """Uploads the submissions of `builder` to the competition `slug`, by default `kaggle` in competition.toml."""

    def __init__(self, builder: Builder, slug: str | None) -> None:
        slug = slug or builder.competition.spec.kaggle
        if not slug:
            raise FoldwiseError(f'Add kaggle = "SLUG" at the top of {COMPETITION_FILE}, or use --competition.')
        self._builder, self._log = builder, builder.submissions.log
        self._slug, self._client = slug, KaggleClient(slug)

    def upload_submission(
        self, name: str, note: str, allow_duplicate: bool, timeout: float, confirm: Callable[[str], bool]
    ) -> LogEntry | None:
        """Upload a submission and return its updated log entry, or None if the user declines.

        Args:
            name: A model, an ensemble or a logged NAME@hash.
            note: The description for the log and for Kaggle.
            allow_duplicate: Whether to upload a file that was already submitted.
            timeout: The timeout in seconds for Kaggle's score.
            confirm: Asks the user a question and returns the answer.
        """
        if "@" not in name:
            if not self._builder.competition.has_test:
                raise FoldwiseError("There is no test file, so there is nothing to submit.")
            self._builder.submissions.write_submission(name, self._builder.require_run(name))
        entry = self._log.find_entry(name)
        reference, tag = format_reference(entry), _format_submission_tag(entry)
        previous = self._fetch_uploads_by_tag().get(tag)
        if previous:
            self._record_scores(entry, previous)
        if not allow_duplicate and (previous or "submitted" in entry):
            public_score = previous.public_score if previous else entry.get("public")
            result = "" if public_score is None else f", and scored {public_score}"
            raise FoldwiseError(f"The file {reference} was submitted before{result}. To resubmit it, use --again.")
        self._client.check_accepts_files()
        if not confirm(f"Submit {reference} ({entry['metric']} {entry['score']:.5f} out of fold) to {self._slug}?"):
            return None
        file = self._builder.submissions.ensure_archived_file(entry)
        submission_id = self._client.upload_submission(file, f"{entry['name']}.csv", f"{tag} {note or entry['name']}")
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        self._log.annotate_entry(entry, submitted=timestamp, **({"note": note} if note else {}))
        self._wait_for_score(entry, submission_id, timeout)
        return self._log.find_entry(reference)

    def refresh_scores(self) -> None:
        """Fetch the scores of every logged file, including the private scores once Kaggle publishes them."""
        entries = {_format_submission_tag(entry): entry for entry in self._log.read_entries()}
        for tag, upload in self._fetch_uploads_by_tag().items():
            if tag in entries:
                self._record_scores(entries[tag], upload)

    def _fetch_uploads_by_tag(self) -> dict[str, KaggleSubmission]:
        """Return the newest upload of each file that Kaggle did not reject, or else its newest upload."""
        uploads: dict[str, KaggleSubmission] = {}
        for upload in self._client.iter_submissions():
            tag = upload.description.partition(" ")[0]
            if tag not in uploads or (uploads[tag].error_message and not upload.error_message):
                uploads[tag] = upload
        return uploads

    def _wait_for_score(self, entry: LogEntry, submission_id: int, timeout: float) -> None:
        """Poll with exponential backoff until Kaggle scores or rejects the file, or for `timeout` seconds."""
        deadline, interval = time.monotonic() + timeout, 0.5
        while time.monotonic() < deadline:
            time.sleep(min(interval, max(deadline - time.monotonic(), 0)))
            interval = min(2 * interval, _MAX_POLL_INTERVAL_SECONDS)
            upload = self._poll_upload(submission_id, max(deadline - time.monotonic(), _MIN_POLL_TIMEOUT_SECONDS))
            if upload and not upload.is_pending:
                self._record_scores(entry, upload)
                if upload.error_message:
                    raise FoldwiseError(f"Kaggle rejected the file: {upload.error_message}")
                return
        logger.info("The file is submitted, but has no score yet. Fetch it later with `foldwise log --refresh`.")

    def _poll_upload(self, submission_id: int, timeout: float) -> KaggleSubmission | None:
        """Return the upload `submission_id`, or None if the request fails: the file is submitted either way."""
        try:
            uploads = self._client.iter_submissions(timeout)
            return next((upload for upload in uploads if upload.submission_id == submission_id), None)
        except FoldwiseError as error:
            logger.info(f"The file is submitted, but its score could not be fetched. {error}")
            return None

    def _record_scores(self, entry: LogEntry, upload: KaggleSubmission) -> None:
        scores = {"public": upload.public_score, "private": upload.private_score}
        fields = scores | {"rejected": upload.error_message or None}
        if changes := {key: value for key, value in fields.items() if value not in (None, entry.get(key))}:
            self._log.annotate_entry(entry, **changes)


def _format_submission_tag(entry: LogEntry) -> str:
    """Return the content hash that starts a Kaggle description. It also identifies a teammate's upload of the file."""
    return f"foldwise:{entry['hash'][: 2 * SHORT_HASH_LENGTH]}"
