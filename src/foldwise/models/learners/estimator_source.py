"""Reading the source of the user's estimators and functions, to see whether they treat their input as a table."""

import ast
import inspect
import textwrap
from typing import Any

import numpy as np

from foldwise.utils.installed_modules import is_installed_module
from foldwise.utils.lazy_imports import pd, sparse

# Classes and functions whose result selects its input columns by name or by dtype.
_TABLE_READER_NAMES = {"ColumnTransformer", "make_column_transformer", "TableVectorizer", "tabular_pipeline"}
TABLE_PACKAGES = ("category_encoders", "feature_engine", "pytabkit", "sklearn_pandas", "skrub", "tabicl", "tabpfn")


def is_user_function(function: Any) -> bool:
    """Return whether `function` is a Python function or method that no installed library defines."""
    return hasattr(function, "__code__") and not is_installed_module(function.__module__ or "")


def reads_table(function: Any, parameter_index: int = 0, visited: frozenset[Any] = frozenset()) -> bool:
    """Return whether the user's `function` needs a pandas frame as its argument at `parameter_index`.

    The evidence is an annotation, a column name, an attribute that arrays lack, or a transformer of tables. Calls of
    the user's other functions are followed, except those in `visited`.
    """
    if not is_user_function(function) or function.__code__ in visited:
        return False
    parameters = list(inspect.signature(function).parameters.values())[parameter_index:]
    if not parameters or not (nodes := _parse_function(function)):
        return False
    name, annotation = parameters[0].name, str(parameters[0].annotation)
    if "DataFrame" in annotation and "ndarray" not in annotation:
        return True
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    # Code that checks or converts its input was written for a matrix too.
    converters = ("DataFrame", "hasattr", "isinstance")
    if any(_get_last_name(call.func) in converters and _has_argument(call, name) for call in calls):
        return False
    if any(_is_table_access(node, name) for node in nodes):
        return True
    for call in calls:
        callee = _resolve_name(call.func, function)
        package = str(getattr(callee, "__module__", "")).partition(".")[0]
        if _get_last_name(call.func) in _TABLE_READER_NAMES or package in TABLE_PACKAGES:
            return True
        for index, argument in enumerate(call.args):
            if _is_name(argument, name) and reads_table(callee, index, visited | {function.__code__}):
                return True
    return False


def find_selected_dtypes(function: Any, visited: frozenset[Any] = frozenset()) -> set[str]:
    """Return the names in the user's `function` that select columns by dtype, or that a dtype is compared with.

    Calls of the user's other functions are followed, except those in `visited`.
    """
    if not is_user_function(function) or function.__code__ in visited:
        return set()
    names: set[str] = set()
    for node in _parse_function(function):
        is_selection = isinstance(node, ast.Compare) and _get_last_name(node.left) in ("dtype", "dtypes")
        if isinstance(node, ast.Call):
            is_selection = _get_last_name(node.func) in ("make_column_selector", "select_dtypes")
            names |= find_selected_dtypes(_resolve_name(node.func, function), visited | {function.__code__})
        if is_selection:
            parts = [part for part in ast.walk(node) if isinstance(part, ast.expr)]
            names |= {str(part.value) if isinstance(part, ast.Constant) else _get_last_name(part) for part in parts}
    return names


def _parse_function(function: Any) -> list[ast.AST]:
    """Return the syntax nodes of `function`, or none if its source is not available."""
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError):
        return []


def _is_table_access(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute) and _is_name(node.value, name):
        is_matrix_attribute = hasattr(np.ndarray, node.attr) or hasattr(sparse.csr_matrix((1, 1)), node.attr)
        return not is_matrix_attribute and hasattr(pd.DataFrame, node.attr)
    if isinstance(node, ast.Subscript) and _is_name(node.value, name):
        keys = node.slice.elts if isinstance(node.slice, ast.List) else [node.slice]
        return any(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys)
    return False


def _resolve_name(node: ast.expr, function: Any) -> Any:
    """Return the global, or the attribute of one or of `self`, that `node` names in `function`, if any."""
    if isinstance(node, ast.Attribute):
        return getattr(_resolve_name(node.value, function), node.attr, None)
    if not isinstance(node, ast.Name):
        return None
    return getattr(function, "__self__", None) if node.id == "self" else function.__globals__.get(node.id)


def _get_last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _has_argument(call: ast.Call, name: str) -> bool:
    return any(_is_name(argument, name) for argument in [*call.args, *(keyword.value for keyword in call.keywords)])


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name
