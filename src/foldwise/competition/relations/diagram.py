"""A text diagram of the tables under `[tables]`."""

from collections.abc import Iterator

from foldwise.competition.relations.spec import TableSpec


def draw_diagram(main_name: str, specs: dict[str, TableSpec]) -> str:
    """Return a tree of the tables `specs` under the main table `main_name`, with one line for each."""
    rows = list(_iter_rows(None, specs, ""))
    width = max(len(label) for label, _ in rows)
    return "\n".join([main_name, *(f"{label:<{width}}  {description}" for label, description in rows)])


def describe_keys(spec: TableSpec) -> str:
    """Return the keys of `spec`, each with its name in the parent if that differs."""
    pairs = zip(spec.on, spec.parent_keys, strict=True)
    return ", ".join(name if name == parent_name else f"{name} = {parent_name}" for name, parent_name in pairs)


def _iter_rows(parent: str | None, specs: dict[str, TableSpec], indent: str) -> Iterator[tuple[str, str]]:
    names = [name for name, spec in specs.items() if spec.parent == parent]
    for name in names:
        is_last = name == names[-1]
        yield f"{indent}{'`-' if is_last else '|-'} {name}", _describe_relation(specs[name])
        yield from _iter_rows(name, specs, indent + ("   " if is_last else "|  "))


def _describe_relation(spec: TableSpec) -> str:
    kind = spec.kind or ("child" if isinstance(spec.time, str) or spec.slots else "lookup")
    parts = [f"{kind} on {describe_keys(spec)}"]
    if spec.slots:
        parts.append(f"slots {', '.join(spec.slots)}")
    if isinstance(spec.cutoff, float):
        parts.append(f"{spec.time} {'>=' if spec.reverse else '<='} {spec.cutoff:g}")
    elif isinstance(spec.time, str) and spec.cutoff:
        parts.append(f"{spec.time} < {spec.cutoff if isinstance(spec.cutoff, str) else 'the main time'}")
    elif isinstance(spec.time, str):
        parts.append(f"ordered by {spec.time}")
    if spec.test or len(spec.path) > 1 or "*" in spec.path[0]:
        parts.append("separate for train and test" if spec.test else "several files")
    return "; ".join(parts)
