"""Ctrl-C ends a command promptly."""

import subprocess
import sys

import pytest
from helpers import run_cli

IMPORTING_PROGRAM = """
import time
from foldwise.utils.signals import defer_sigint_during_imports, preserve_keyboard_interrupt

defer_sigint_during_imports()
try:
    {statement}
    time.sleep(3600)
except KeyboardInterrupt:
    # A second KeyboardInterrupt would abort this clean-up.
    time.sleep(0.1)
    print("stopped")
"""

EXITING_PROGRAM = """
import threading, time
from foldwise.utils.threads import map_in_threads

started = threading.Event()

def consume_results():
    for _ in map_in_threads(time.sleep, [0, 3600, 3600], 2):
        started.set()

threading.Thread(target=consume_results, daemon=True).start()
started.wait()
"""


def run_program(program, **options):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60, **options)


@pytest.mark.parametrize("handler", ["pass", "raise ImportError"])
@pytest.mark.slow
def test_sigint_swallowed_by_library_still_stops_command(project, handler):
    project.write_competition().write_model("good", "logistic")
    project.write_file(
        "models/custom.py",
        "import signal\nfrom sklearn.linear_model import LogisticRegression\n"
        f"try:\n    signal.raise_signal(signal.SIGINT)\nexcept KeyboardInterrupt:\n    {handler}\n",
    )
    project.write_model("custom", "custom.py:LogisticRegression")
    project.write_ensemble("blend", "mean")
    assert run_cli("-C", project.root, "blend").returncode == 130
    assert not project.list_entries("submissions")


@pytest.mark.parametrize("statement", ["import library", "with preserve_keyboard_interrupt(): import library"])
@pytest.mark.parametrize(("press_count", "expected"), [(1, ["loaded", "stopped"]), (2, ["stopped"])])
def test_sigint_during_import_is_deferred_unless_repeated(tmp_path, statement, press_count, expected):
    presses = "signal.raise_signal(signal.SIGINT)\n" * press_count
    (tmp_path / "library.py").write_text(f"import signal, time\n{presses}time.sleep(0.1)\nprint('loaded')")
    assert run_program(IMPORTING_PROGRAM.format(statement=statement), cwd=tmp_path).stdout.split() == expected


def test_map_in_threads_with_running_items_does_not_delay_exit():
    assert run_program(EXITING_PROGRAM).stderr == ""
