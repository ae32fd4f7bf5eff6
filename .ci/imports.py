"""Fails if files under src/ import each other in a circle, or a module imports one above it.

An import counts for the file that defines the item, whichever module re-exports it.
Tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Item = tuple[str, ...]

SOURCE = Path(__file__).parent.parent / "src"
BASE = {"certificate", "model", "spelling"}
# The modules that each of these may import besides BASE, as in docs/architecture.md.
LAYERS = {
    "model": set[str](),
    "balancer": set[str](),
    "spec": {"balancer"},
    "compile": {"balancer", "spec"},
    "ingress": {"balancer", "compile", "spec"},
    "plan": {"balancer"},
    "schedule": {"balancer", "plan"},
}


def module_of(path: Path) -> Item:
    parts = path.relative_to(SOURCE).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def expand(tree: str) -> Iterator[str]:
    """Turns `a::{b, c}` into `a::b` and `a::c`."""
    group = re.search(r"\{([^{}]*)\}", tree)
    if not group:
        yield re.sub(r"\s+as\s+\w+|\s+|::self\b", "", tree)
        return
    for item in filter(str.strip, group[1].split(",")):
        yield from expand(tree[: group.start()] + item + tree[group.end() :])


def absolute(path: str, module: Item) -> Item:
    """The path from the crate's root. That of another crate leads to no file."""
    for part in path.split("::"):
        if part == "crate":
            module = ()
        elif part != "self":
            module = module[:-1] if part == "super" else (*module, part)
    return module


def main() -> None:
    paths = [path for path in SOURCE.rglob("*.rs") if "tests" not in module_of(path)]
    code = {
        module_of(path): re.sub(
            r"//.*|#\[cfg\(test\)\]\s*mod tests \{[\s\S]*", "", path.read_text()
        )
        for path in paths
    }
    imports = {
        module: {
            absolute(path, module)
            for tree in re.findall(r"\buse ([^;]+);|(\b(?:crate|super)::[\w:]+\w)", text)
            for path in expand("".join(tree))
        }
        for module, text in code.items()
    }

    def home(item: Item) -> Item:
        module = item
        while module not in code:
            module = module[:-1]
        name = item[len(module) : len(module) + 1]
        for other in imports[module]:
            if other[-1:] == name and other != module + name:
                return home(other)
        return module

    graph = {module: {home(item) for item in items} - {module} for module, items in imports.items()}
    errors = [
        f"{'::'.join(module)} imports {'::'.join(other)}"
        for module, others in graph.items()
        for other in others
        if module and module[0] in LAYERS and other[0] not in BASE | LAYERS[module[0]] | {module[0]}
    ]
    while True:
        try:
            TopologicalSorter(graph).prepare()
            break
        except CycleError as error:
            circle = error.args[1][::-1]
            errors.append(" -> ".join("::".join(module) for module in circle))
            graph[circle[0]].remove(circle[1])
    if errors:
        sys.exit("\n".join(sorted(errors)))


if __name__ == "__main__":
    main()
