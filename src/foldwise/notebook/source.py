"""Generating Python source for objects defined in a notebook, so that they persist as files and are keyed by code."""

import ast
import functools
import inspect
import linecache
import symtable
import sys
import types
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.utils.installed_modules import is_installed_module


class SourceModuleBuilder:
    """Collects a module's imports, constants and definitions in dependency order."""

    def __init__(self) -> None:
        self._statements: dict[str, str] = {}
        self._visited_names: set[str] = set()

    def render_source(self, final_statement: str = "") -> str:
        """Return the module's source, ending with `final_statement`."""
        imports = sorted(line for line in self._statements.values() if line.startswith(("import ", "from ")))
        definitions = [line for line in self._statements.values() if line not in imports]
        return "\n\n\n".join(filter(None, ["\n".join(imports), *definitions, final_statement])) + "\n"

    def build_expression(self, value: Any, seed_expression: str = "None") -> str:
        """Return an expression for `value`, and add the statements that it needs to the module.

        `seed_expression` replaces an estimator's `random_state` where that is None.
        """
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not np.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, bytes, range, slice):
            return repr(value)
        if type(value) in (list, tuple, set, frozenset):
            items = [self.build_expression(item, seed_expression) for item in value]
            elements = ", ".join(items if isinstance(value, list | tuple) else sorted(items))
            return f"[{elements}]" if isinstance(value, list) else f"{type(value).__name__}([{elements}])"
        if type(value) is dict:
            pairs = [(self.build_expression(key), self.build_expression(value[key], seed_expression)) for key in value]
            return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
        if isinstance(value, np.ndarray):
            self._bind_name("np", np)
            return f"np.array({self.build_expression(value.tolist())})"
        if isinstance(value, np.dtype):
            return f"{self.build_expression(np.dtype)}({value.name!r})"
        # A pandas index, such as `frame.select_dtypes("number").columns`, selects the same columns as a list.
        if type(value).__name__ == "Index":
            return self.build_expression(value.tolist())
        if hasattr(value, "get_params") and not isinstance(value, type):
            return self._build_estimator_expression(value, seed_expression)
        if getattr(value, "__name__", "") == "<lambda>":
            return self._build_definition(value)
        if callable(value) and hasattr(value, "__name__"):
            self._bind_name(value.__name__, value)
            return value.__name__
        # Such as the result of `make_column_selector`, or the splitter of a stacking estimator.
        if (callable(value) or hasattr(value, "get_n_splits")) and find_public_module(type(value)):
            return self.build_instance(value)
        raise FoldwiseError(
            f"A {type(value).__name__} cannot be written as source code. Create it inside the function, "
            "or load a table with a `join` step."
        )

    def build_instance(self, instance: Any) -> str:
        """Return an expression that constructs `instance` again, from the attributes that hold its arguments."""
        if isinstance(instance, functools.partial):
            arguments = [self.build_expression(value) for value in (instance.func, *instance.args)]
            arguments += [f"{name}={self.build_expression(value)}" for name, value in instance.keywords.items()]
            return f"{self.build_expression(functools.partial)}({', '.join(arguments)})"
        arguments = [f"{name}={self.build_expression(value)}" for name, value in read_arguments(instance).items()]
        return f"{self.build_expression(type(instance))}({', '.join(arguments)})"

    def _bind_name(self, name: str, value: Any) -> None:
        """Add a statement that binds `name` to `value`."""
        if name in self._visited_names:
            return
        self._visited_names.add(name)
        original_name = getattr(value, "__name__", None)
        alias = "" if original_name == name else f" as {name}"
        is_named_callable = callable(value) and original_name not in (None, "<lambda>")
        if isinstance(value, types.ModuleType):
            statement = f"import {original_name}{alias}"
        elif is_named_callable and (module_name := find_public_module(value)):
            statement = f"from {module_name} import {original_name}{alias}"
        elif is_named_callable and original_name == name:
            statement = self._build_definition(value)
        else:
            statement = f"{name} = {self.build_expression(value)}"
        self._statements[name] = statement

    def _build_estimator_expression(self, estimator: Any, seed_expression: str) -> str:
        parameters, arguments = inspect.signature(type(estimator)).parameters, []
        for name, value in estimator.get_params(deep=False).items():
            if name == "random_state" and value is None:
                arguments.append(f"{name}={seed_expression}")
            elif name == "random_state" or name not in parameters or value is not parameters[name].default:
                arguments.append(f"{name}={self.build_expression(value, seed_expression)}")
        return f"{self.build_expression(type(estimator))}({', '.join(arguments)})"

    def _build_definition(self, value: Any) -> str:
        """Return the source of the function or class `value`, and bind the global and closure names that it uses."""
        functions, source = _find_functions_with_source(value), _extract_source(value)
        scope = dict(functions[0].__globals__)
        for function in functions:
            scope |= inspect.getclosurevars(function).nonlocals
        tables = [symtable.symtable(source, "cell", "exec")]
        for table in tables:
            tables += table.get_children()
            for symbol in table.get_symbols():
                if symbol.is_global() and symbol.is_referenced() and symbol.get_name() in scope:
                    try:
                        self._bind_name(symbol.get_name(), scope[symbol.get_name()])
                    except FoldwiseError as error:
                        raise FoldwiseError(f"{value.__name__} uses {symbol.get_name()!r}. {error}") from None
        return source


def read_arguments(instance: Any) -> dict[str, Any]:
    """Return the arguments that `instance` was constructed with, if it keeps each in an attribute of the same name."""
    # scikit-learn's repeated splitters keep some in `cvargs`.
    attributes = getattr(instance, "cvargs", {}) | vars(instance)
    arguments = {}
    for name, parameter in inspect.signature(type(instance)).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if name not in attributes:
            raise FoldwiseError(f"{type(instance).__name__} does not keep its argument {name!r} as `self.{name}`.")
        if attributes[name] is not parameter.default:
            arguments[name] = attributes[name]
    return arguments


def find_public_module(value: Any) -> str | None:
    """Return the shortest module path that exports `value`, or None unless it comes from an installed library."""
    parts = (getattr(value, "__module__", None) or "numpy").split(".")
    if not is_installed_module(parts[0]):
        return None
    names = (".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
    return next((name for name in names if getattr(sys.modules.get(name), value.__name__, None) is value), None)


def _find_functions_with_source(value: Any) -> list[Any]:
    """Return the function `value`, or the methods of the class `value`, whose source is available."""
    members = vars(value).values() if isinstance(value, type) else [value]
    candidates = filter(inspect.isfunction, (inspect.unwrap(getattr(member, "fget", member)) for member in members))
    if not (functions := [function for function in candidates if linecache.getlines(function.__code__.co_filename)]):
        raise FoldwiseError(f"The source of {value.__name__} cannot be found. Put it in a .py file in the workspace.")
    return functions


def _extract_source(value: Any) -> str:
    """Return the source of `value`. A class is located by a method, since `inspect` cannot find one in a cell."""
    code = _find_functions_with_source(value)[0].__code__
    lines = linecache.getlines(code.co_filename)
    # IPython magics and shell escapes are not valid Python.
    tree = ast.parse("".join("\n" if line.startswith(("%", "!")) else line for line in lines))
    node_types = ast.ClassDef if isinstance(value, type) else (ast.FunctionDef, ast.Lambda)
    nodes = [node for node in ast.walk(tree) if isinstance(node, node_types)]
    matches = [node for node in nodes if _is_definition(node, value.__name__, code.co_firstlineno)]
    if len(matches) != 1:
        raise FoldwiseError(f"The source of {value.__name__} is ambiguous. Define it with `def` on its own line.")
    return ast.unparse(matches[0])


def _is_definition(node: Any, name: str, line_number: int) -> bool:
    """Return whether `node` defines `name` and starts at `line_number`, or is a class that contains that line."""
    first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    last_line = node.end_lineno or first_line if isinstance(node, ast.ClassDef) else first_line
    return getattr(node, "name", "<lambda>") == name and first_line <= line_number <= last_line
