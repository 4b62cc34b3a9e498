"""The exceptions that users see, and helpers for their messages."""

import difflib
import re
from collections.abc import Iterable

_DISK_FULL_PATTERN = r"No space left on device|not enough space|[Qq]uota exceeded|File too large"


class FoldwiseError(Exception):
    """An error in the user's files or request. The message names the cause, so no traceback is shown."""


class FatalError(FoldwiseError):
    """An error that is not specific to one file, such as a lost cluster. It aborts the command."""


def detect_disk_full_error(error: BaseException) -> FatalError | None:
    """Return a `FatalError` if `error` reports a full disk. Libraries wrap the `OSError`, so its text is matched."""
    if isinstance(error, FatalError) or not (match := re.search(_DISK_FULL_PATTERN, str(error))):
        return None
    remedy = "Free some disk space, for example with `foldwise clean`, and run the command again."
    return FatalError(f"The disk is full ({match[0]}). Finished work is kept. {remedy}")


def raise_if_fatal(error: BaseException) -> None:
    """Raise a `FatalError` if `error` is one or reports a full disk. Call it before skipping a failure."""
    if fatal_error := error if isinstance(error, FatalError) else detect_disk_full_error(error):
        raise fatal_error from None


def format_cause(error: BaseException) -> str:
    """Return the first line of the message of a library's `error`."""
    return str(error).strip().partition("\n")[0]


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` of `names`, quoted, followed by the number of the others."""
    quoted_names = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted_names) - max_count:,} more" if len(quoted_names) > max_count else ""
    return ", ".join(quoted_names[:max_count]) + suffix


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names` to `name`, or lists them if none is close."""
    choices = {choice.casefold(): choice for choice in valid_names}
    if matches := difflib.get_close_matches(name.casefold(), choices, n=1, cutoff=0.5):
        return f"Did you mean {choices[matches[0]]!r}?"
    return f"Choose from {format_names(sorted(choices.values()), 12)}." if choices else "None is defined."
