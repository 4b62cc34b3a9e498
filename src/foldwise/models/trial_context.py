"""What a study adds to the task of a fit: its input cache, and a pruner of its loss curve."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from foldwise.execution.executor import Task, TaskContext
from foldwise.models.curve_pruning import CurvePruner, set_pruner_factory
from foldwise.models.input_cache import enable_input_cache

PrunerFactory = Callable[[], CurvePruner] | None


def add_trial_context(task: Task[None], cache_scope: str, create_pruner: PrunerFactory) -> Task[None]:
    """Return a version of `task` that uses the input cache of `cache_scope`, and any result of `create_pruner`."""
    return replace(task, function=partial(_call_in_trial_context, task.function, cache_scope, create_pruner))


def _call_in_trial_context(
    function: Callable[[TaskContext], None], cache_scope: str, create_pruner: PrunerFactory, context: TaskContext
) -> None:
    # The thread later runs other tasks, which must not see these values.
    variables = copy_context()
    variables.run(enable_input_cache, cache_scope)
    variables.run(set_pruner_factory, create_pruner)
    variables.run(function, context)
