"""Recognizing, without running it, code whose rows release 0.1.0 may have stored in the wrong order."""

import ast
from collections.abc import Iterator
from pathlib import Path

from foldwise.config.source_scan import parse_module

# These reorder rows and leave no index to restore them by.
_UNINDEXED_NAMES = {"sort", "sorted", "sort_by", "argsort", "lexsort", "group_by", "partition_by", "top_k", "reverse"}
# These reorder pandas rows, which does harm only if the index is then discarded.
_INDEXED_NAMES = {"sort_values", "sort_index", "sample", "nlargest", "nsmallest"}
_GROUPED_NAMES = {"apply", "rolling", "expanding", "ewm", "concat"}
_INDEX_DISCARDING_NAMES = {"reset_index", "ignore_index", "values", "to_numpy", "tolist", "to_list", "array", "asarray"}
_MERGE_NAMES = {"merge", "merge_asof", "merge_ordered", "join", "join_asof"}
# Sorting the result of one of these sorts names, levels or the items of a cell.
_NON_ROW_NAMES = {"columns", "unique", "set", "keys", "items", "categories", "split", "glob", "listdir", "list", "str"}


def may_reorder_rows(path: Path, name: str | None = None) -> bool:
    """Return whether the Python file `path` calls something that reorders rows without keeping their index.

    With `name`, only that definition and those that it refers to are searched.
    """
    nodes = list(_iter_reachable_nodes(parse_module(path), name))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    names = {_get_name(call.func) for call in calls if not _is_unrelated_to_rows(call)}
    # `.values` is an attribute in pandas, but a method of a dict and of a step's frame.
    functions = {call.func for call in calls}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute) and node not in functions}
    names = (names - {"values"}) | attributes
    if any(_get_keyword(call, "ignore_index") for call in calls):
        names.add("ignore_index")
    merges = [call for call in calls if _is_merge(call)]
    frame_names = {node.args[0].arg for node in nodes if isinstance(node, ast.arguments) and node.args}
    if names & _UNINDEXED_NAMES or not all(_keeps_row_order(merge, frame_names) for merge in merges):
        return True
    reorders_rows = bool(names & _INDEXED_NAMES) or ("groupby" in names and bool(names & _GROUPED_NAMES))
    return reorders_rows and bool(merges or names & _INDEX_DISCARDING_NAMES)


def _iter_reachable_nodes(tree: ast.Module, name: str | None) -> Iterator[ast.AST]:
    """Yield the nodes of `tree`, leaving out the functions and classes that the definition `name` cannot reach."""
    definitions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    # A decorator may register a definition that nothing names.
    unreached = [node for node in definitions if name and node.name != name and not node.decorator_list]
    pending = [node for node in tree.body if node not in unreached]
    while pending:
        for node in ast.walk(pending.pop()):
            yield node
            if isinstance(node, ast.Name):
                pending += [definition for definition in unreached if definition.name == node.id]
                unreached = [definition for definition in unreached if definition.name != node.id]


def _get_name(node: ast.expr) -> str | None:
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _get_keyword(call: ast.Call, name: str) -> str | None:
    """Return the source of the keyword argument `name` of `call`, or None if it is absent or False."""
    source = next((ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == name), None)
    return None if source == "False" else source


def _is_unrelated_to_rows(call: ast.Call) -> bool:
    """Return whether `call` works within each row, or sorts something other than rows."""
    name = _get_name(call.func)
    if name != "apply" and _get_keyword(call, "axis") in ("1", "'columns'"):
        return True
    if name == "sorted" and call.args:
        # Only a column, as in `sorted(frame["x"])`, has a value for each row.
        return not isinstance(call.args[0], ast.Subscript | ast.Attribute) or _get_name(call.args[0]) in _NON_ROW_NAMES
    if name not in _UNINDEXED_NAMES or not isinstance(call.func, ast.Attribute):
        return False
    is_numpy_function = _get_name(call.func.value) in ("np", "numpy") and call.args
    return _get_name(call.args[0] if is_numpy_function else call.func.value) in _NON_ROW_NAMES


def _is_merge(call: ast.Call) -> bool:
    # `str.join` and `os.path.join` take no keywords.
    return _get_name(call.func) in _MERGE_NAMES and (_get_name(call.func) != "join" or bool(call.keywords))


def _keeps_row_order(merge: ast.Call, frame_names: set[str]) -> bool:
    """Return whether `merge` is a pandas merge that keeps the order of the input frame, one of `frame_names`."""
    if _get_name(merge.func) != "merge" or _get_keyword(merge, "sort"):
        return False
    operands = merge.args
    if isinstance(merge.func, ast.Attribute) and _get_name(merge.func.value) not in ("pd", "pandas"):
        operands = [merge.func.value, *operands]
    # A third operand is a positional `how`.
    if len(operands) != 2:
        return False
    is_left_input, is_right_input = (_get_name(operand) in frame_names for operand in operands)
    if (how := _get_keyword(merge, "how")) == "'left'":
        return is_left_input or not is_right_input
    return how in (None, "'inner'") and is_left_input
