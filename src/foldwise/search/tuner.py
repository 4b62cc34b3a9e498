"""`foldwise tune`: an Optuna study of one model's settings."""

import itertools
import logging
import threading
import warnings
from functools import partial

import optuna

from foldwise.config import Settings
from foldwise.config.generated_files import can_write_file, write_generated_file
from foldwise.engine.builder import Builder, log_run
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import check_deadline
from foldwise.models.cross_validation import run_model
from foldwise.models.fit_inputs import estimate_resources
from foldwise.models.runs import Run
from foldwise.models.spec import Model
from foldwise.search.retained_fits import RetainedFits
from foldwise.search.space import SearchSpace, TrialConfig, rename_modified_recipes
from foldwise.search.study import StudyStorage
from foldwise.search.trial_runner import TrialRunner, TuningBudget
from foldwise.storage.keys import compute_key
from foldwise.storage.temporary_files import create_temporary_directory

logger = logging.getLogger(__name__)


class Tuner:
    """Tunes the model `name` of `builder`. A study is keyed by model and space, so changing either starts a new one."""

    def __init__(self, builder: Builder, name: str) -> None:
        self._builder, self._model_name, self._competition = builder, name, builder.competition
        self._recipes, self._model_directory = builder.catalog.recipes, builder.catalog.models.config_directory
        settings = builder.catalog.models.read_settings(name)
        self._settings = {key: value for key, value in settings.items() if key not in ("extends", "tune", "tried")}
        model = builder.catalog.models.get_model(name)
        learner = model.learner_factory.create_learner()
        learner.prepare()
        source = self._model_directory.get_relative_path(name)
        self._space = SearchSpace(model.spec.tune or learner.default_space, source)
        self._space.validate_param_names(self._settings)
        for params in self._space.list_boundary_params():
            self._create_model(self._create_trial_config(params)).learner_factory.create_learner().prepare()
        # In a study of release 0.1.0, these aliases overrode the trials' values.
        aliases = self._space.list_replaced_aliases(self._settings)
        self._study_key = compute_key(model.key, self._space.to_settings(), *aliases)
        self._resources = estimate_resources(model, self._competition, builder.datasets)
        self._build_lock = threading.Lock()

    def run_study(self, budget: TuningBudget, keep_count: int) -> list[str]:
        """Run trials within `budget`, write the best `keep_count` as model files, and return their names.

        The fits that this call made for those trials are stored as the models' runs.
        """
        with create_temporary_directory() as directory:
            retained_fits = RetainedFits(directory, keep_count)
            storage = self._run_trials(budget, retained_fits)
            ranked_trials = [*storage.rank_completed_trials(), *storage.rank_pruned_trials()]
            ranked_params = {compute_key(trial.params): trial.params for trial in ranked_trials}.values()
            names = []
            for rank, params in enumerate(itertools.islice(ranked_params, keep_count), 1):
                names.append(self._write_tuned_model(params, rank, len(storage.trials)))
                self._store_trial_run(names[-1], retained_fits)
        return names

    def _run_trials(self, budget: TuningBudget, retained_fits: RetainedFits) -> StudyStorage:
        store = self._competition.store
        path = store.get_result_directory("studies", self._study_key).with_suffix(".log")
        with store.acquire_lock(self._study_key), warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            storage = StudyStorage(path, self._model_name, self._competition.metric, self._space)
            slot_count = self._builder.executor.get_slot_count(self._resources)
            runner = TrialRunner(self._builder, self._build_trial_model, storage, retained_fits, slot_count, budget)
            failures = runner.run_trials()
            storage.sort_journal()
        ranked_trials, trial_count = storage.rank_completed_trials(), len(storage.trials)
        if not ranked_trials:
            reason = failures[0] if failures else "the time ran out."
            raise FoldwiseError(f"No trial of {self._model_name} finished: {reason}")
        logger.info(
            f"{trial_count} trials, of which {len(ranked_trials)} ran every fold. "
            f"The Optuna journal is {path.relative_to(store.root).as_posix()}"
        )
        if trial_count > 1 and ranked_trials[0].number == 0:
            logger.info("No trial beat the first, which has the model's own settings.")
        return storage

    def _store_trial_run(self, name: str, retained_fits: RetainedFits) -> None:
        """Create the run of the tuned model `name` from its trial's fits, unless they are gone or it has a run."""
        builder, catalog = self._builder, self._builder.catalog
        model = catalog.models.get_model(name)
        fits = retained_fits.find_fits(model.key)
        if fits and not Run.find_by_key(self._competition.store, model.key):
            create_run = partial(run_model, model, self._competition, builder.datasets, builder.executor, None, fits)
            if run := catalog.failures.try_call(catalog.get_source(name), create_run):
                log_run(name, run)
            catalog.record_built_run(name, run)

    def _build_trial_model(self, params: Settings, deadline: float | None) -> Model:
        config = self._create_trial_config(params)
        model = self._create_model(config)
        if config.recipe_overrides:
            # Recipes are built one at a time, since each uses every core.
            with self._build_lock:
                check_deadline(deadline)
                self._builder.datasets.build_datasets(model.recipe, self._competition.folds.splits)
        return model

    def _create_trial_config(self, params: Settings) -> TrialConfig:
        return self._space.apply_params(self._settings, self._recipes, params)

    def _create_model(self, config: TrialConfig) -> Model:
        models = self._builder.catalog.create_model_loader(config.recipe_overrides)
        return models.create_model(self._model_name, config.model_settings)

    def _write_tuned_model(self, params: Settings, rank: int, trial_count: int) -> str:
        """Write a trial as self-contained files, under the first name that overwrites no edit, and return the name."""
        stem = f"{self._model_name}_tuned{rank if rank > 1 else ''}"
        for name in itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2))):
            config = rename_modified_recipes(self._create_trial_config(params), self._recipes, name)
            recipes = config.recipe_overrides
            files = {self._recipes.directory.get_file_path(recipe): settings for recipe, settings in recipes.items()}
            files[self._model_directory.get_file_path(name)] = {"tried": trial_count} | config.model_settings
            if all(map(can_write_file, files)):
                break
        for path, settings in files.items():
            write_generated_file(path, settings)
        logger.info(f"Wrote {self._model_directory.get_relative_path(name)}")
        return name
