"""The daemon uses each other layer only through its faces."""

import ast
import importlib
from pathlib import Path

DAEMON = Path(__file__).parents[1] / "packages/dipecs-daemon/src"
FACES = {
    "spec": ["evidence", "raw", "sanitized", "vocabulary", "profiles"],
    "core": ["payoff", "stores"],
    "collector": ["android"],
    "action": ["android"],
    "agent": ["evaluation", "llm", "usage_table"],
}


def test_the_daemon_imports_only_what_a_face_exports():
    faces = {f"dipecs_{layer}" for layer in FACES}
    faces |= {f"dipecs_{layer}.{name}" for layer, names in FACES.items() for name in names}
    imports = {
        (node.module, alias.name)
        for file in DAEMON.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in faces
        for alias in node.names
    }
    assert {module for module, _ in imports} <= faces
    for module, name in imports:
        assert name in getattr(importlib.import_module(module), "__all__", [name]), module
    assert len(imports) > 100
