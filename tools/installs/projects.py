"""What the pyproject.toml files declare."""

import tomllib
from pathlib import Path

import attrs
from packaging.requirements import Requirement


def is_ours(name: str) -> bool:
    return name.lower().startswith("dipecs")


@attrs.frozen
class Layer:
    """``needs`` is what a plain install requires, and ``extras`` what all extras add."""

    name: str
    folder: Path
    needs: tuple[Requirement, ...]
    extras: tuple[Requirement, ...]
    build_needs: tuple[Requirement, ...]

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")


def read_layers(tree: Path) -> dict[str, Layer]:
    layers = {}
    for path in sorted(tree.glob("packages/*/pyproject.toml")):
        document = tomllib.loads(path.read_text())
        project = document["project"]
        extras = project.get("optional-dependencies", {}).values()
        layers[project["name"]] = Layer(
            project["name"],
            path.parent,
            tuple(map(Requirement, project["dependencies"])),
            tuple(Requirement(each) for extra in extras for each in extra),
            tuple(map(Requirement, document["build-system"]["requires"])),
        )
    return layers


def third_parties(tree: Path) -> list[str]:
    """All that the layers need from an index, to be built and to run."""
    return sorted(
        {
            str(each)
            for layer in read_layers(tree).values()
            for each in (*layer.needs, *layer.extras, *layer.build_needs)
            if not is_ours(each.name)
        }
    )
