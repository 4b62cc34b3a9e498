"""The default handler and level of the `foldwise` logger."""

import io
import logging

import pytest

from foldwise.utils.logging import configure_logging

MODULE_LOGGER = logging.getLogger("foldwise.example")


@pytest.fixture
def package_logger():
    """The `foldwise` logger, which is restored after the test."""
    logger = logging.getLogger("foldwise")
    level, handlers, propagate = logger.level, list(logger.handlers), logger.propagate
    yield logger
    logger.setLevel(level)
    logger.handlers, logger.propagate = handlers, propagate


def test_logger_by_default_writes_info_to_stderr_only(capsys):
    MODULE_LOGGER.debug("hidden")
    MODULE_LOGGER.info("fitted %d folds", 5)
    assert capsys.readouterr() == ("", "fitted 5 folds\n")


def test_logger_at_warning_level_writes_only_warnings(package_logger, capsys):
    package_logger.setLevel(logging.WARNING)
    MODULE_LOGGER.info("hidden")
    MODULE_LOGGER.warning("shown")
    assert capsys.readouterr() == ("", "shown\n")


def test_workspace_at_warning_level_writes_no_progress_messages(project, package_logger, capsys):
    project.write_competition().write_model("verbose_model", "constant")
    project.model()
    assert "verbose_model" in capsys.readouterr().err
    package_logger.setLevel(logging.WARNING)
    project.write_model("quiet_model", "constant", seed=1)
    project.model()
    assert capsys.readouterr() == ("", "")


def test_configure_logging_with_application_settings_keeps_them(package_logger, capsys):
    stream = io.StringIO()
    package_logger.handlers = [logging.StreamHandler(stream)]
    package_logger.setLevel(logging.DEBUG)
    configure_logging()
    MODULE_LOGGER.debug("detail")
    assert stream.getvalue() == "detail\n"
    assert capsys.readouterr().err == ""
