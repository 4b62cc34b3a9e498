"""Finding the modules and data files that the user's code names, without running it."""

import ast
import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from foldwise.config.settings import iter_setting_strings
from foldwise.errors import FoldwiseError

# Each module's path and syntax tree, by module name. The referenced file has the name "".
Sources = dict[str, tuple[Path, ast.Module]]

_FILE_NAME_PATTERN = re.compile(r"[^\n\0]{1,250}\.[A-Za-z]\w{0,11}")
_DIRECTORY_NAME_PATTERN = re.compile(r"[^\n\0*]{1,250}")
_WRITER_PATTERN = re.compile(r"(write|sink|to)_(csv|parquet|ipc|feather|json|ndjson|avro|table|pickle)|save_model")
_READER_PATTERN = re.compile(r"((pl|polars|pq)\.(read|scan)_|\w+\.read_(?=parquet))(?P<format>\w+)")
# A field of `str.format` or `%`, or the stem before a bare suffix.
_PLACEHOLDER_PATTERN = re.compile(r"\{[\w:]*\}|%\d*[sd]|^(?=\.\w+$)")
_PATH_KEYWORDS = ("file", "path", "path_or_buf", "where", "dest", "fname", "filename")
_DYNAMIC_IMPORT_NAMES = {"import_module", "__import__", "run_module"}


def parse_module(path: Path) -> ast.Module:
    """Return the syntax tree of the Python file `path`."""
    try:
        return ast.parse(path.read_bytes(), path.name)
    except SyntaxError as error:
        raise FoldwiseError(f"{path.name}, line {error.lineno or 1}: {error.msg}") from None


def collect_sources(module_name: str, path: Path, search_directories: tuple[Path, ...], sources: Sources) -> None:
    """Add the module at `path` to `sources`, and then the modules that it imports from `search_directories`."""
    tree = parse_module(path)
    sources[module_name] = path, tree
    package_parts = module_name.split(".") if path.name == "__init__.py" else module_name.split(".")[:-1]
    for parts in _find_imported_names(tree, package_parts):
        _collect_named_module(parts, search_directories, sources)


def find_indirect_sources(sources: Sources, search_directories: tuple[Path, ...], root: Path) -> Sources:
    """Return the modules that `sources` reach by editing `sys.path`, or by passing a name to `importlib`.

    Args:
        sources: The result of `collect_sources`.
        search_directories: The directories that were searched for `sources`.
        root: The workspace directory.
    """
    nodes = [node for _, tree in sources.values() for node in ast.walk(tree)]
    names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    if not names & {"sys", "addsitedir", *_DYNAMIC_IMPORT_NAMES}:
        return {}
    strings, found = _list_strings(sources), dict(sources)
    directories = (*search_directories, *_find_named_directories(strings, _list_base_directories(sources, root)))
    for name, (path, _) in sources.items():
        collect_sources(name, path, directories, found)
    if names & _DYNAMIC_IMPORT_NAMES:
        for text in strings:
            if all(part.isidentifier() for part in text.split(".")):
                _collect_named_module(text.split("."), directories, found)
    return {name: source for name, source in found.items() if name not in sources}


def find_named_files(sources: Sources, settings: Any, root: Path) -> list[Path] | None:
    """Return the files that a string in `sources` or `settings` names, or None if none looks like a path or a glob.

    A relative path is tried from each module's directory, the workspace `root`, its `competition` directory, its
    parent, the working directory, and the directories that other strings name.
    """
    if isinstance(settings, dict):
        output_names = {name for _, tree in sources.values() for name in _find_output_variables(tree)}
        settings = {key: value for key, value in settings.items() if key not in output_names}
    strings = [*_list_strings(sources), *iter_setting_strings(settings)]
    if not (patterns := list(filter(_FILE_NAME_PATTERN.fullmatch, strings))):
        return None
    bases = _list_base_directories(sources, root)
    named_directories = _find_named_directories(strings, bases)
    # A bare glob would match the user's unrelated outputs in the other directories.
    glob_directories = {*(path.parent for path, _ in sources.values()), root / "competition", *named_directories}
    paths = []
    for directory in [*bases, *named_directories]:
        for pattern in patterns:
            if pattern.startswith("*") and directory not in glob_directories:
                continue
            # A leading slash is also how a path continues a prefix, as in `DATA + "/prices.csv"`.
            for name in dict.fromkeys([pattern, pattern.lstrip("/")]):
                paths += _match_files(directory, name)
    return list(dict.fromkeys(paths))


def _match_files(directory: Path, pattern: str) -> list[Path]:
    # Most strings are not paths, and some cannot be, such as a long one or a regular expression.
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = directory / Path(pattern).expanduser()
        matches = Path(path.anchor).glob(str(path.relative_to(path.anchor))) if "*" in pattern else [path]
        return [match.resolve() for match in matches if match.is_file()]
    return []


def _collect_named_module(parts: list[str], search_directories: tuple[Path, ...], sources: Sources) -> None:
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        stems = [directory.joinpath(*parts[:depth]) for directory in search_directories]
        candidates = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
        if name not in sources and (module_path := next(filter(os.path.isfile, candidates), None)):
            collect_sources(name, module_path, search_directories, sources)


def _find_imported_names(tree: ast.AST, package_parts: list[str]) -> list[list[str]]:
    """Return the absolute name of each import in `tree`, split at its dots."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent_parts = package_parts[: len(package_parts) - node.level + 1] if node.level else []
            module_parts = node.module.split(".") if node.module else []
            names += [[*parent_parts, *module_parts, alias.name] for alias in node.names]
    return names


def _list_strings(sources: Sources) -> list[str]:
    """Return the string literals of `sources`. An f-string becomes a glob, with `*` for each replacement field."""
    strings = []
    for _, tree in sources.values():
        output_nodes = _find_output_nodes(tree)
        for node in ast.walk(tree):
            if node in output_nodes:
                continue
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
            elif isinstance(node, ast.JoinedStr):
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
                # A leading field is a directory, which is searched for separately.
                strings.append(re.sub(r"\*+", "*", text).removeprefix("*/"))
        strings += _list_native_input_globs(tree, output_nodes)
    return list(dict.fromkeys(strings))


def _list_native_input_globs(tree: ast.Module, output_nodes: set[ast.AST]) -> list[str]:
    """Return globs for the directories and computed paths that `tree` may pass to a library that reads natively."""
    nodes = [node for node in ast.walk(tree) if node not in output_nodes]
    globs, has_native_reader = [], False
    for call in nodes:
        if isinstance(call, ast.Call) and call.args and (match := _READER_PATTERN.fullmatch(ast.unparse(call.func))):
            has_native_reader = True
            path = call.args[0]
            name = getattr(path.right if isinstance(path, ast.BinOp) else path, "value", None)
            if isinstance(name, str) and "." not in name and name.strip("/"):
                globs.append(f"{name}/**/*.{match['format']}")
    if not has_native_reader:
        return []
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return globs + [_PLACEHOLDER_PATTERN.sub("*", text).removeprefix("*/") for text in texts]


def _find_output_paths(tree: ast.Module) -> list[ast.expr]:
    """Return the path argument of each call in `tree` that writes a file natively, which the audit hook cannot see."""
    paths = []
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call):
            continue
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if _WRITER_PATTERN.fullmatch(name):
            # pyarrow's functions take the table first.
            paths += call.args[:2] + [keyword.value for keyword in call.keywords if keyword.arg in _PATH_KEYWORDS]
    return paths


def _find_output_variables(tree: ast.Module) -> set[str]:
    """Return the variables that hold the name of a file that `tree` writes, and are bound only once."""
    names = set()
    for path in _find_output_paths(tree):
        path = path.args[0] if isinstance(path, ast.Call) and isinstance(path.func, ast.Name) and path.args else path
        path = path.right if isinstance(path, ast.BinOp) and isinstance(path.op, ast.Div) else path
        if isinstance(path, ast.Name):
            names.add(path.id)
    nodes = list(ast.walk(tree))
    bindings = [node.arg for node in nodes if isinstance(node, ast.arg)]
    bindings += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return {name for name in names if bindings.count(name) == 1}


def _find_output_nodes(tree: ast.Module) -> set[ast.AST]:
    """Return the nodes of `tree` that name a file that it writes, which is no input."""
    paths, variables = _find_output_paths(tree), _find_output_variables(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) in variables:
            paths.append(node.value)
        elif isinstance(node, ast.arguments):
            defaults = zip(reversed(node.args), reversed(node.defaults), strict=False)
            paths += [default for argument, default in defaults if argument.arg in variables]
    return {node for path in paths for node in ast.walk(path)}


def _list_base_directories(sources: Sources, root: Path) -> list[Path]:
    directories = [*(path.parent for path, _ in sources.values()), root, root / "competition", root.parent]
    with contextlib.suppress(OSError):
        directories.append(Path.cwd())
    return list(dict.fromkeys(directories))


def _find_named_directories(strings: Iterable[str], bases: list[Path]) -> list[Path]:
    """Return the directories under `bases` that one of `strings` names, or two of them joined."""
    names = [text for text in strings if _DIRECTORY_NAME_PATTERN.fullmatch(text) and text.strip("/")]
    directories: list[Path] = []
    for _ in range(2):
        candidates = (base / name for base in bases for name in names)
        bases = [path.resolve() for path in filter(os.path.isdir, candidates)]
        directories += bases
    return list(dict.fromkeys(directories))
