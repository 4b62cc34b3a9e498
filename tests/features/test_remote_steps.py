import pickle
import shutil

import pytest
from helpers import simulate_table

from foldwise.errors import FatalError
from foldwise.execution.executor import Executor, TaskContext
from foldwise.execution.messages import BLOB_DIRECTORY_NAME
from foldwise.execution.output_capture import redirect_output
from foldwise.execution.task_serializer import deserialize_task, serialize_task

STEPS = [
    {"use": "drop_outliers", "columns": "x", "z": 1.5},
    {"use": "target_encode", "columns": "colour"},
    {"use": "scale", "columns": "z", "fit_on": "train"},
    {"use": "since_last", "columns": "colour"},
]


class SerializingExecutor(Executor):
    """Runs a task in this process from what a worker would receive."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.finished_count = directory, 0

    def get_slot_count(self, resources):
        return 1

    def _run_task(self, task, resources, deadline):
        serialized = serialize_task(task.function)
        blobs = pickle.loads(pickle.dumps(serialized.blobs))
        paths = {digest: blob.store_file(self.directory / BLOB_DIRECTORY_NAME) for digest, blob in blobs.items()}
        with redirect_output(task.stdout_path):
            function = deserialize_task(serialized.payload, paths, self.directory / "code")
            result = function(TaskContext(task.working_directory))
        self.finished_count += 1
        return result


def build_step_files(project, executor):
    shutil.rmtree(project.root / ".cache/steps", ignore_errors=True)
    builder = project.create_builder()
    builder.datasets.step_executor = executor
    builder.build_features([])
    builder.catalog.failures.raise_if_any()
    return {path: path.read_bytes() for path in project.root.glob(".cache/steps/*/*.data")}


@pytest.mark.parametrize(
    ("validation", "more_steps"),
    [
        ({"scheme": "group", "column": "shop", "folds": 2}, []),
        ({"scheme": "time", "column": "when", "folds": 2}, [{"use": "past_rate", "columns": "colour"}]),
    ],
)
def test_steps_on_a_worker_write_the_same_columns(project, tmp_path, validation, more_steps):
    frame = simulate_table().sample(frac=1, random_state=0)
    project.write_competition(frame.assign(shop=frame.id % 23), test_row_count=0, validation=validation)
    project.write_recipe("made", *STEPS, *more_steps)
    expected, executor = build_step_files(project, None), SerializingExecutor(tmp_path)
    assert build_step_files(project, executor) == expected
    assert executor.finished_count == len(project.list_entries(".cache/steps"))


def test_step_with_lost_cluster_aborts_the_command(project, tmp_path):
    class LostExecutor(SerializingExecutor):
        def _run_task(self, task, resources, deadline):
            raise FatalError("The connection was lost.")

    project.write_competition().write_recipe("made", STEPS[1])
    with pytest.raises(FatalError, match=r"^The connection was lost"):
        build_step_files(project, LostExecutor(tmp_path))
