"""User-defined steps, learners and metrics, which settings reference as `file.py:name`."""

import ast
import traceback
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.config.file_tracking import FileTracker
from foldwise.config.source_scan import Sources, collect_sources, find_indirect_sources, find_named_files
from foldwise.config.user_modules import IMPORT_LOCK, ImportContext
from foldwise.errors import FoldwiseError, raise_if_fatal, suggest_name
from foldwise.storage.keys import compute_key

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class _LoadedModule:
    digest: str
    module: types.ModuleType
    context: ImportContext
    tracker: FileTracker | None
    code: "UserCode"


# The latest version of each file that was executed.
_loaded_modules: dict[Path, _LoadedModule] = {}


def is_user_code(reference: object) -> bool:
    """Return whether the setting's value `reference` has the form `file.py:name`."""
    return isinstance(reference, str) and ".py:" in reference


@dataclass(frozen=True)
class UserCode:
    """A reference to an object in one of the workspace's Python files. No code runs until `load` is called.

    Attributes:
        path: The Python file.
        name: The object's name in that file.
        search_directories: The directories from which the file may import.
        imported_modules: The workspace modules that the file imports, directly or indirectly.
        digest: A hash of the code of the file and those modules, ignoring comments and layout, and of the changes to
            the other files that it reads.
        source_files: The paths of the file and those modules.
        tracking_key: The key under which the files that the code reads are recorded, or None to record none.
    """

    path: Path
    name: str
    search_directories: tuple[Path, ...]
    imported_modules: tuple[str, ...]
    digest: str
    source_files: tuple[Path, ...]
    tracking_key: str | None = None

    @classmethod
    def resolve_reference(
        cls, reference: str, directory: Path, error_location: str, settings: Any = None
    ) -> "UserCode":
        """Locate and hash the referenced file, which may import from its own directory and from the workspace root.

        Args:
            reference: A string of the form `file.py:name`.
            directory: The directory of the TOML file that contains `reference`.
            error_location: The start of the error message if the file does not exist.
            settings: The arguments that the object will receive, which may name data files.
        """
        file_name, _, name = reference.rpartition(":")
        path, root = (directory / file_name).resolve(), directory.parent.resolve()
        if not path.is_file():
            suggestion = suggest_name(file_name, [file.name for file in directory.glob("*.py")])
            raise FoldwiseError(f"{error_location}: there is no file {directory.name}/{file_name}. {suggestion}")
        search_directories = (path.parent, root)
        sources: Sources = {}
        collect_sources("", path, search_directories, sources)
        source_key = compute_key({module_name: ast.unparse(tree) for module_name, (_, tree) in sources.items()})
        indirect_sources = find_indirect_sources(sources, search_directories, root)
        tracker = FileTracker(root, source_key)
        with IMPORT_LOCK:
            # After the record is deleted, the file must run again to show what it reads when it is imported.
            if (loaded := _loaded_modules.get(path)) and loaded.tracker and not tracker.has_files_of(loaded.tracker):
                del _loaded_modules[path]
        for file, _ in indirect_sources.values():
            tracker.add_input(file)
        named_files = find_named_files(sources | indirect_sources, settings, root)
        changes = {} if named_files is None else tracker.add_named_files(named_files, compute_key(settings))
        changes |= tracker.find_changes()
        digest = compute_key(source_key, changes) if changes else source_key
        tracked_modules = [file for file in tracker.list_files() if file.suffix == ".py" and file.is_file()]
        source_files = [file for file, _ in sources.values()]
        source_files += [file for file in tracked_modules if file.is_relative_to(root) and file not in source_files]
        module_names = tuple(filter(None, sources | indirect_sources))
        return cls(path, name, search_directories, module_names, digest, tuple(source_files), source_key)

    @property
    def key(self) -> str:
        return compute_key(self.digest, self.name)

    def load(self) -> Any:
        """Return the referenced object. The file is executed again when `digest` changes."""
        with IMPORT_LOCK:
            if self.path not in _loaded_modules or _loaded_modules[self.path].digest != self.digest:
                self._execute_module()
            loaded = _loaded_modules[self.path]
            # Another workspace's code has run since.
            if not loaded.context.is_on_sys_path:
                loaded.context.activate_modules()
        namespace = vars(loaded.module)
        if self.name not in namespace:
            valid_names = [name for name, value in namespace.items() if callable(value)]
            raise FoldwiseError(f"{self.path.name} defines no {self.name!r}. {suggest_name(self.name, valid_names)}")
        return namespace[self.name]

    def create_tracker(self) -> FileTracker | None:
        """Return the record of the files that the code reads."""
        return FileTracker(self.search_directories[-1], self.tracking_key) if self.tracking_key else None

    def _execute_module(self) -> None:
        if self.path in _loaded_modules and (old_tracker := _loaded_modules.pop(self.path).tracker):
            old_tracker.stop_watching()
        module_files = [file for file in self.source_files if file != self.path]
        if tracker := self.create_tracker():
            module_files += [file for file in tracker.list_files() if file.suffix == ".py"]
            tracker.watch_modules(map(str, [self.path, *module_files]))
        context = ImportContext(self.path, self.search_directories, self.imported_modules, tuple(module_files))
        try:
            module = context.execute_module(f"foldwise_user_{self.digest}")
        except Exception as error:
            raise_if_fatal(error)
            raise FoldwiseError(describe_failure(error, self.search_directories[-1])) from error
        _loaded_modules[self.path] = _LoadedModule(self.digest, module, context, tracker, self)


def find_loaded_code(module_file: Path, root: Path) -> UserCode | None:
    """Return executed code of the workspace `root` that is, or else imports, the Python file `module_file`."""
    codes = [loaded.code for loaded in _loaded_modules.values() if loaded.code.search_directories[-1] == root]
    owners = [code for code in codes if code.path == module_file]
    importers = [code for code in codes if module_file in _loaded_modules[code.path].context.module_files]
    return next(iter(owners + importers), None)


def describe_failure(error: BaseException, root: Path) -> str:
    """Format `error` for the user, with the innermost line of its traceback that is in the workspace `root`, if any."""
    if isinstance(error, FoldwiseError):
        return str(error)
    message = f"{type(error).__name__}: {str(error).strip()}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_library = path.is_relative_to(_PACKAGE_DIRECTORY) or "site-packages" in frame.filename
        if path.is_relative_to(root) and not is_library:
            return f"{message} ({path.relative_to(root).as_posix()}, line {frame.lineno})"
    return message
