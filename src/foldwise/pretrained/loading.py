"""The context in which every step and learner loads a model through the transformers library."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The library changes process-wide state while it loads a model.
_load_lock = threading.RLock()


@contextmanager
def load_exclusively(shows_warnings: bool = True) -> Iterator[None]:
    """Let no other thread load a model, and hide the progress bar and, unless `shows_warnings`, the warnings."""
    from transformers.utils import logging

    with _load_lock:
        verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity(verbosity if shows_warnings else logging.ERROR)
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if has_progress_bar:
                logging.enable_progress_bar()
