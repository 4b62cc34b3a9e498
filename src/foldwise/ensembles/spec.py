"""Ensembles as read from `ensembles/NAME.toml`, and their keys."""

import glob
from dataclasses import dataclass
from fnmatch import fnmatchcase

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.config.toml_files import ConfigDirectory
from foldwise.ensembles import METHODS
from foldwise.ensembles.method import EnsembleMethod
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.models.postprocessing import Postprocessor
from foldwise.models.provenance import SourceFiles
from foldwise.models.run_history import is_run_reference
from foldwise.storage.keys import compute_key

# Increment this when cross-fitting would give another result for the same supervised ensemble.
_CROSS_FIT_REVISION = 2
# Fitted each fold to the other folds, and each block of time to the earlier blocks.
_RELEASED_REVISION = 1


@dataclass(frozen=True)
class Ensemble:
    """A validated ensemble definition.

    Attributes:
        name: The stem of its file name.
        kind: The file's `method`.
        method: The method with its settings.
        members: The names of its members, with glob patterns expanded.
        sources: The files that define it.
        postprocessor: The operations of its `postprocess`.
    """

    name: str
    kind: str
    method: EnsembleMethod
    members: list[str]
    sources: SourceFiles
    postprocessor: Postprocessor | None = None

    def sort_members(self, member_keys: dict[str, str]) -> dict[str, str]:
        """Return `member_keys` sorted by run key, so that renames have no effect, unless their order matters."""
        if self.method.depends_on_member_order:
            return member_keys
        return dict(sorted(member_keys.items(), key=lambda item: item[1]))

    def compute_key(self, member_keys: dict[str, str]) -> str:
        """Return the key of the ensemble's run, given `member_keys` by name."""
        key = self.compute_unprocessed_key(member_keys)
        return compute_key(key, self.postprocessor.key) if self.postprocessor else key

    def compute_unprocessed_key(self, member_keys: dict[str, str]) -> str:
        """Return the result of `compute_key` for `member_keys` if there were no post-processing."""
        method = self.method
        if not method.is_supervised:
            return self.compute_released_key(member_keys, method.revision)
        return compute_key(_CROSS_FIT_REVISION, self.compute_released_key(member_keys, method.revision), method.nested)

    def compute_released_key(self, member_keys: dict[str, str], revision: int) -> str:
        """Return the key that release 0.1.0 gives to a run of `member_keys` under the method's `revision`."""
        run_keys = list(self.sort_members(member_keys).values())
        return compute_key(_RELEASED_REVISION, self.kind, revision, self.method.get_key_settings(), run_keys)


class EnsembleLoader:
    """Reads the ensemble files of the workspace of `competition`. Glob patterns match files in `models_directory`."""

    def __init__(self, competition: Competition, models_directory: ConfigDirectory) -> None:
        self.config_directory = ConfigDirectory(competition.store.root, "ensembles", "ensemble")
        self._models_directory = models_directory

    def get_ensemble(self, name: str) -> Ensemble:
        """Return the ensemble in the file called `name`."""
        return self.create_ensemble(name, self.config_directory.read_settings(name), is_saved=True)

    def create_ensemble(self, name: str, settings: Settings, is_saved: bool = False) -> Ensemble:
        """Return the ensemble `name` that `settings` define. `is_saved` says that they were read from its file."""
        source = self.config_directory.get_relative_path(name)
        options = {key: value for key, value in settings.items() if key != "method"}
        method = METHODS.resolve_class(settings.get("method"), f"{source}: method").parse_settings(options, source)
        method = method.resolve_paths(self.config_directory.path, source)
        members = self._expand_patterns(method.members, f"{source}: members")
        sources: SourceFiles = {self.config_directory.get_file_path(name): None if is_saved else settings}
        postprocessor = Postprocessor.from_settings(method.postprocess, self.config_directory.path, source)
        sources |= dict.fromkeys([*method.get_code_files(), *(postprocessor.code_files if postprocessor else ())])
        return Ensemble(name, settings["method"], method, members, sources, postprocessor)

    def _expand_patterns(self, patterns: list[str], location: str) -> list[str]:
        model_names = self._models_directory.list_names()
        names = {*model_names, *self.config_directory.list_names()}
        members: list[str] = []
        for pattern in patterns:
            name = pattern.removeprefix("!")
            is_glob = name not in names and glob.escape(name) != name
            if not is_glob and name not in names and not is_run_reference(name):
                raise FoldwiseError(f"{location}: there is no model or ensemble {name!r}. {suggest_name(name, names)}")
            matches = [model for model in model_names if fnmatchcase(model, name)] if is_glob else [name]
            if pattern.startswith("!"):
                members = [member for member in members if member not in matches]
            else:
                members += [match for match in matches if match not in members]
        if not members:
            raise FoldwiseError(f"{location}: no model matches {patterns}.")
        return members
