"""A wrapper of Kaggle's official client, which finds and stores the credentials itself."""

import contextlib
import io
import itertools
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.errors import FoldwiseError
from foldwise.storage.temporary_files import create_temporary_directory
from foldwise.utils.lazy_imports import require_extra
from foldwise.utils.threads import PriorityThreadPool, WorkItem

_PAGE_SIZE = 100
_REQUEST_TIMEOUT_SECONDS = 60.0
_MAX_UNCOMPRESSED_UPLOAD_BYTES = 20_000_000
_UPLOAD_FAILED_MESSAGE = "Could not submit to competition"
_EXPORT_REMEDY = "Run `foldwise export NAME DIRECTORY`, upload that as a dataset, and submit its inference.ipynb."
_LOGIN_REMEDY = (
    "Run `kaggle auth login`, or create an API token in your Kaggle settings "
    "and put it in KAGGLE_API_TOKEN or ~/.kaggle/access_token."
)


@dataclass(frozen=True)
class KaggleSubmission:
    """A submission as Kaggle lists it. `error_message` is empty unless Kaggle rejected the file."""

    submission_id: int
    description: str
    is_pending: bool
    error_message: str
    public_score: float | None
    private_score: float | None


class KaggleClient:
    """An authenticated client for the competition at kaggle.com/competitions/`slug`."""

    def __init__(self, slug: str) -> None:
        if not re.fullmatch(r"\w[\w-]*", slug, re.ASCII):
            raise FoldwiseError(f"{slug!r} is not a competition's short name, the last segment of its URL.")
        self._slug = slug
        self._api: Any = None
        with self._guard_api_call():
            try:
                # Before 2.2.4, the import authenticates too.
                api = require_extra("kaggle", "kaggle").KaggleApi()
                api.authenticate()
            # The client calls the builtin `exit`, which IPython removes.
            except (SystemExit, NameError):
                raise FoldwiseError(f"{_describe_authentication_failure()} {_LOGIN_REMEDY}") from None
        self._api = api

    def download_archive(self, output_directory: Path) -> Path:
        """Download the data archive into `output_directory`, replacing any old one atomically. Return its path."""
        # This directory outlives a failure, so that the next call resumes the download.
        partial_directory = output_directory / f".{self._slug}.partial"
        with self._guard_api_call():
            try:
                self._api.competition_download_files(self._slug, str(partial_directory), quiet=False)
            except ValueError as error:
                shutil.rmtree(partial_directory, ignore_errors=True)
                raise FoldwiseError(f"The download is corrupt, and was deleted. Try again. {error}") from None
        (archive,) = partial_directory.glob(f"{self._slug}.*")
        archive = archive.replace(output_directory / archive.name)
        partial_directory.rmdir()
        return archive

    def check_accepts_files(self) -> None:
        """Raise if the competition accepts only notebooks."""
        from kagglesdk.competitions.types.competition_api_service import ApiGetCompetitionRequest

        request = ApiGetCompetitionRequest()
        request.competition_name = self._slug
        try:
            competition = self._send_request(lambda service: service.get_competition(request))
        except FoldwiseError:
            # If the cause also prevents a submission, the upload reports it.
            return
        if competition.is_kernels_submissions_only:
            raise FoldwiseError(
                f"{self._slug} is a code competition: it accepts notebooks, not files. {_EXPORT_REMEDY}"
            )

    def upload_submission(self, file: Path, file_name: str, description: str) -> int:
        """Submit `file` under `file_name` with `description`, and return Kaggle's id for the submission."""
        with create_temporary_directory() as directory, self._guard_api_call():
            upload_path = _copy_for_upload(file, directory / file_name)
            is_quiet = not sys.stderr.isatty()
            response = self._api.competition_submit(str(upload_path), description, self._slug, quiet=is_quiet)
        # The client reports a failed upload only through this message.
        if response.message == _UPLOAD_FAILED_MESSAGE:
            raise FoldwiseError("The upload to Kaggle failed, so nothing was submitted. Try again.")
        return response.ref

    def iter_submissions(self, timeout: float = _REQUEST_TIMEOUT_SECONDS) -> Iterator[KaggleSubmission]:
        """Yield the team's submissions, newest first, waiting at most `timeout` seconds for each page."""
        # `KaggleApi.competition_submissions` drops the token of the next page.
        from kagglesdk.competitions.types.competition_api_service import ApiListSubmissionsRequest

        request = ApiListSubmissionsRequest()
        request.competition_name, request.page_size = self._slug, _PAGE_SIZE
        seen_ids: set[int] = set()
        # The server may page by token or by number, and may return fewer items than were requested.
        for page_number in itertools.count(1):
            request.page = None if request.page_token else page_number
            page = self._send_request(lambda service: service.list_submissions(request), timeout)
            new_items = [item for item in page.submissions or [] if item.ref not in seen_ids]
            if not new_items:
                return
            yield from map(_parse_submission, new_items)
            seen_ids.update(item.ref for item in new_items)
            request.page_token = page.next_page_token

    def _send_request(self, call_service: Callable[[Any], Any], timeout: float = _REQUEST_TIMEOUT_SECONDS) -> Any:
        """Return the result of `call_service` on the competition service. The client has no timeout of its own."""

        def send_on_thread() -> Any:
            with self._api.build_kaggle_client() as client:
                return call_service(client.competitions.competition_api_client)

        with self._guard_api_call():
            try:
                return PriorityThreadPool().submit(WorkItem(send_on_thread, Future())).result(timeout)
            except TimeoutError:
                raise FoldwiseError(f"Kaggle did not respond within timeout={timeout:.0f} seconds.") from None

    @contextlib.contextmanager
    def _guard_api_call(self) -> Iterator[None]:
        """Translate HTTP errors, and discard stdout, where the client prints signed URLs and hints for its own CLI."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except OSError as error:
            if not type(error).__module__.startswith("requests"):
                raise
            message = self._format_api_error(getattr(error, "response", None))
            raise FoldwiseError(self._redact_secrets(message)) from None

    def _format_api_error(self, response: Any) -> str:
        if response is None:
            return "Kaggle could not be reached. Check the network connection and the proxy settings."
        status_code, reason = response.status_code, response.reason
        with contextlib.suppress(ValueError, KeyError, TypeError):
            body = response.json()
            body = body.get("error", body)
            reason, status_code = body["message"], body.get("code", status_code)
        if re.search(r"allowance|daily|submission limit", reason, re.IGNORECASE):
            return f"Today's submissions are used up, so nothing was submitted. Kaggle says: {reason}"
        causes = {
            401: "Kaggle does not accept these credentials. Create a new API token.",
            403: f"Kaggle denied access. Have you accepted the rules at kaggle.com/competitions/{self._slug}/rules?",
            404: f"Kaggle has no competition {self._slug!r}.",
        }
        cause = causes.get(status_code, f"The request to Kaggle failed with status={status_code}.")
        return f"{cause} Kaggle says: {reason}"

    def _redact_secrets(self, message: str) -> str:
        for name in ("key", "token"):
            if self._api and (secret := self._api.config_values.get(name)):
                message = message.replace(secret, "[hidden]")
        return message


def _describe_authentication_failure() -> str:
    from kagglesdk.kaggle_env import get_access_token_from_env

    token, source = get_access_token_from_env()
    return f"Kaggle's token in {source} is expired or invalid." if token else "There are no Kaggle credentials."


def _copy_for_upload(file: Path, output_path: Path) -> Path:
    """Copy `file` to `output_path` or, if it is large, into a zip archive beside that. Return the new file."""
    if file.stat().st_size <= _MAX_UNCOMPRESSED_UPLOAD_BYTES:
        return shutil.copyfile(file, output_path)
    archive_path = output_path.with_suffix(".zip")
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(file, output_path.name)
    return archive_path


def _parse_submission(item: Any) -> KaggleSubmission:
    scores = (float(score) if score else None for score in (item.public_score, item.private_score))
    error_message = (item.error_description or "no reason was given") if item.status.name == "ERROR" else ""
    return KaggleSubmission(item.ref, item.description or "", item.status.name == "PENDING", error_message, *scores)
