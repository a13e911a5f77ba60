"""Runs inside a layer's own environment: imports all of it, and lists what its code imports.

Arguments: the layer's package, then any subpackages to leave out.
"""

import ast
import importlib
import importlib.metadata
import sys
from collections.abc import Iterator
from pathlib import Path


def imported_by(source: Path) -> Iterator[str]:
    """Also what is imported only inside a function."""
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def main(package: str, *left_out: str) -> None:
    folder = Path(importlib.import_module(package).__path__[0])
    used = {"_cffi_backend"} if any(folder.glob("*.so")) else set()
    for source in folder.rglob("*.py"):
        parts = source.relative_to(folder.parent).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        if not module.startswith(left_out) and parts[-1] != "__main__":
            importlib.import_module(module)
            used.update(imported_by(source))
    providers = importlib.metadata.packages_distributions()
    for name in used - sys.stdlib_module_names - {package}:
        print(*providers.get(name, [name]))


if __name__ == "__main__":
    main(*sys.argv[1:])
