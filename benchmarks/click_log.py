"""A simulated click log, with a copy of the root playbook as its workspace."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import FOLDWISE, REPOSITORY, copy_playbook, run_command
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.models import Examples
from foldwise.models.fit_inputs import create_fit_plan
from foldwise.storage.columns import to_numpy_index


class ClickLog:
    """A log of `row_count` training rows with `pair_count` interacting column pairs, in `work_directory`."""

    def __init__(self, work_directory: Path, row_count: int, pair_count: int = 3) -> None:
        self.data_directory = work_directory / f"data-{row_count}-{pair_count}"
        self.root = copy_playbook(REPOSITORY, work_directory / f"workspace-{row_count}-{pair_count}")
        run_command(FOLDWISE, "simulate", self.data_directory, "--rows", row_count, "--pairs", pair_count)

    def build_command(self, *arguments: object) -> list[object]:
        """Return the command line that runs `foldwise` with `arguments` on this log."""
        return [FOLDWISE, "-C", self.root, "--data", self.data_directory, *arguments]

    def compute_test_score(self, name: str) -> float:
        """Write the submission of the model `name`, and return its score."""
        run_command(*self.build_command("blend", name))
        submission = self.root / f"submissions/{name}.csv"
        return float(run_command(*self.build_command("score", submission, self.data_directory / "answers.csv")))

    def create_fit_function(self, kind: str, thread_count: int = 2, **params: object) -> Callable[[], object]:
        """Return a function that reads the training rows of the recipe `clean` from disk and fits a learner to them.

        Args:
            kind: The learner's name.
            thread_count: The number of threads that it may use.
            **params: Its settings.
        """
        builder = Builder(Catalog(self.root, self.data_directory))
        competition = builder.competition
        model = builder.catalog.models.create_model("timed", {"kind": kind, "features": "clean", "params": params})
        split = competition.folds.refit_split
        frame = builder.datasets.get_dataset(model.recipe, split).get_frame(split.train_rows)
        labels = competition.target.values[to_numpy_index(split.train_rows), 0]
        plan = create_fit_plan(competition, model.learner_factory.create_learner, model.spec.fit_options)
        fit_context = replace(plan.fit_context, threads=thread_count)

        def fit_learner() -> object:
            learner = model.learner_factory.create_learner()
            view = learner.view(frame)
            view.fit(frame)
            return learner.fit(Examples(view.apply(frame), labels), fit_context)

        return fit_learner

    def delete_files(self) -> None:
        """Delete the data and the workspace."""
        shutil.rmtree(self.data_directory)
        shutil.rmtree(self.root)
