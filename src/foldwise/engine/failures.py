"""Collecting errors by definition file, so that one failing file does not stop the others."""

import logging
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from foldwise.config.user_code import describe_failure
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.utils.signals import preserve_keyboard_interrupt

logger = logging.getLogger(__name__)
R = TypeVar("R")


class FailureLog:
    """The first error of each definition file. `messages` maps the file's relative path to the error message."""

    def __init__(self, workspace_root: Path) -> None:
        self.messages: dict[str, str] = {}
        self._workspace_root = workspace_root

    def try_call(self, source: str, function: Callable[[], R]) -> R | None:
        """Return `function()`, or record its error against the file `source` and return None.

        Fatal errors and KeyboardInterrupt are raised, not recorded.
        """
        try:
            with preserve_keyboard_interrupt():
                return function()
        except Exception as error:
            raise_if_fatal(error)
            if os.environ.get("FOLDWISE_TRACEBACK"):
                traceback.print_exc()
            if source not in self.messages:
                message = describe_failure(error, self._workspace_root)
                self.messages[source] = message if message.startswith(source) else f"{source}: {message}"
                logger.warning(f"{source} failed.")
            return None

    def raise_if_any(self) -> None:
        """Raise one FoldwiseError that lists every recorded error."""
        if len(self.messages) == 1:
            raise FoldwiseError(*self.messages.values())
        if self.messages:
            raise FoldwiseError("\n".join([f"{len(self.messages)} files failed:", *self.messages.values()]))
