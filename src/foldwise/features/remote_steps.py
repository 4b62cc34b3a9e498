"""Running a step on a cluster. Its output stays there for the fits, and a copy goes into this machine's cache."""

import ast
import functools
import inspect
import logging
import sys
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from foldwise.config.source_scan import parse_module
from foldwise.config.user_code import UserCode
from foldwise.errors import FatalError, FoldwiseError, format_cause, format_names
from foldwise.execution.executor import Executor, ResourceRequest, Task, TaskContext
from foldwise.execution.messages import BLOB_DIRECTORY_NAME
from foldwise.execution.output_capture import STDOUT_FILENAME
from foldwise.execution.versions import VersionMismatchError
from foldwise.features.step import SupervisedStep
from foldwise.features.step_runner import STATE_FILE_NAME, StepRunner
from foldwise.features.worker_competition import WorkerCompetition
from foldwise.utils.logging import warn_once
from foldwise.utils.threads import iterate_results

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteStep:
    """The step of `runner`, to be run by `executor`. It is defined at `location`, and by `code` if it is the user's."""

    runner: StepRunner
    executor: Executor
    location: str
    code: UserCode | None

    def write_outputs(self, available_names: list[str], output_directory: Path) -> None:
        """Do what `StepRunner.write_outputs` does with `available_names` and `output_directory`.

        A step may need a file, a library or a GPU that only this machine has, which shows only when it runs. It then
        runs here, as does a step that fails, so that its error is the same as without a cluster.
        """
        failure = ""
        try:
            if runner := self._create_worker_runner():
                self._run_on_worker(runner, available_names, output_directory)
                return
        except Exception as error:
            if isinstance(error, FatalError) and not isinstance(error, VersionMismatchError):
                raise
            failure = format_cause(error)
        self.runner.write_outputs(available_names, output_directory)
        if failure:
            warn_once(f"{self.location} ran on this machine, since it could not run on the cluster: {failure}")

    def _create_worker_runner(self) -> StepRunner | None:
        runner = self.runner
        # A step without inputs only removes columns.
        if not runner.inputs or _list_data_files(self.code):
            return None
        competition = WorkerCompetition(runner.competition, runner.split_id, isinstance(runner.step, SupervisedStep))
        step = runner.step.copy_for_worker(competition)
        return replace(runner, competition=competition, step=step) if step else None

    def _run_on_worker(self, runner: StepRunner, available_names: list[str], output_directory: Path) -> None:
        function = functools.partial(_write_outputs, _CodeLoader(self.code), runner, available_names)
        stdout_path = output_directory / STDOUT_FILENAME
        source_files = self.code.source_files if self.code else (Path(inspect.getfile(type(runner.step))),)
        # A function or a transformer gets a pandas frame without importing pandas.
        libraries = (*_list_imported_libraries(source_files), *(["pandas"] if self.code else []))
        resources = ResourceRequest(uses_gpu=getattr(runner.step, "device", None) == "gpu", libraries=libraries)
        task = Task(function, output_directory, stdout_path=stdout_path, writes_columns=True)
        future = self.executor.submit(task, resources)
        try:
            (log_records,) = iterate_results([future])
        finally:
            future.cancel()
        sys.stderr.write(stdout_path.read_text("utf-8", "replace"))
        stdout_path.unlink()
        for level, message in log_records:
            logger.log(level, message)


@dataclass(frozen=True)
class _CodeLoader:
    """Unpickles as `code` after executing it, so that the rest of the pickle can refer to what it defines."""

    code: UserCode | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_code, (self.code,)


def _load_code(code: UserCode | None) -> UserCode | None:
    if code:
        code.load()
    return code


def _write_outputs(
    code: Any, runner: StepRunner, available_names: list[str], context: TaskContext
) -> list[tuple[int, str]]:
    """Run a step on a worker, and return the level and the message of each record that it logs."""
    handler, package_logger = BufferingHandler(sys.maxsize), logging.getLogger("foldwise")
    package_logger.addHandler(handler)
    try:
        runner.write_outputs(available_names, context.working_directory)
    finally:
        package_logger.removeHandler(handler)
    # Such a file must be the client's, whose version enters the step's key.
    if paths := _list_data_files(code):
        raise FoldwiseError(f"it reads {format_names(path.name for path in paths)}.")
    if BLOB_DIRECTORY_NAME.encode() in (context.working_directory / STATE_FILE_NAME).read_bytes():
        raise FoldwiseError("its state refers to the files of its input columns.")
    return [(record.levelno, record.getMessage()) for record in handler.buffer]


def _list_data_files(code: UserCode | None) -> list[Path]:
    """Return the files that `code` is known to read, besides its own source."""
    if not code or not (tracker := code.create_tracker()):
        return []
    return [path for path in tracker.list_files() if path not in code.source_files]


def _list_imported_libraries(source_files: tuple[Path, ...]) -> tuple[str, ...]:
    """Return the top-level modules that `source_files` import, other than the standard library's."""
    names = set()
    for node in (node for path in source_files for node in ast.walk(parse_module(path))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(str(node.module))
    return tuple({name.partition(".")[0] for name in names} - sys.stdlib_module_names)
