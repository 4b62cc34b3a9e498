"""The `foldwise` logger. By default it writes INFO and above to stderr, so that stdout holds only results."""

import functools
import logging
import sys

from foldwise.utils.progress import get_tqdm_class


class _StderrHandler(logging.Handler):
    """A handler for the current `sys.stderr`, which notebooks replace. It does not corrupt an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        get_tqdm_class().write(self.format(record), file=sys.stderr)


def configure_logging() -> None:
    """Attach the default handler and level to the `foldwise` logger, unless the application has set its own."""
    logger = logging.getLogger("foldwise")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_StderrHandler())
        logger.propagate = False


@functools.cache
def warn_once(message: str) -> None:
    """Log the warning `message`, unless this process has logged it before."""
    logging.getLogger("foldwise").warning(message)
