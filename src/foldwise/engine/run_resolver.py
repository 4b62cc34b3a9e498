"""Resolving the models and ensembles that a recipe or a model reads, and keying them without fitting anything."""

from contextvars import ContextVar
from dataclasses import dataclass

from foldwise.ensembles.spec import Ensemble, EnsembleLoader
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.run_references import RunReference
from foldwise.models.run_history import RunHistory, is_run_reference
from foldwise.models.spec import ModelLoader

# The names being resolved by the current thread, outermost first.
_dependents: ContextVar[tuple[str, ...]] = ContextVar("dependents", default=())


@dataclass(frozen=True)
class EnsembleDefinition:
    """An `ensemble` with its `members`, in the order in which it combines them."""

    ensemble: Ensemble
    members: list[RunReference]


@dataclass(frozen=True)
class RunResolver:
    """Looks up names in `models`, `ensembles` and `history`."""

    models: ModelLoader
    ensembles: EnsembleLoader
    history: RunHistory

    def resolve_run(self, name: str, location: str) -> RunReference:
        """Return the reference to `name`. An error starts with `location`."""
        dependents = _dependents.get()
        if name in dependents:
            cycle = " > ".join([*dependents[dependents.index(name) :], name])
            remedy = "If a pattern in an ensemble's members matches one, exclude it with '!NAME'."
            raise FoldwiseError(f"{location}: these runs read each other's predictions: {cycle}. {remedy}")
        token = _dependents.set((*dependents, name))
        try:
            return self._resolve_definition(name, location)
        finally:
            _dependents.reset(token)

    def _resolve_definition(self, name: str, location: str) -> RunReference:
        if is_run_reference(name):
            return RunReference(name, self.history.get_compatible_run(name).key, {}, None)
        model_names = self.models.config_directory.list_names()
        ensemble_names = self.ensembles.config_directory.list_names()
        if name in model_names:
            return self.models.get_model(name).create_reference()
        if name not in ensemble_names:
            suggestion = suggest_name(name, [*model_names, *ensemble_names])
            raise FoldwiseError(f"{location}: there is no model or ensemble {name!r}. {suggestion}")
        ensemble = self.ensembles.get_ensemble(name)
        location = f"{self.ensembles.config_directory.get_relative_path(name)}: members"
        members = {member: self.resolve_run(member, location) for member in ensemble.members}
        keys = ensemble.sort_members({member: reference.key for member, reference in members.items()})
        files = dict(ensemble.sources)
        for reference in members.values():
            files |= reference.source_files
        definition = EnsembleDefinition(ensemble, [members[member] for member in keys])
        return RunReference(name, ensemble.compute_unprocessed_key(keys), files, definition)
