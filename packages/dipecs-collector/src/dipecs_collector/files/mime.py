"""Find the default app for a file, from the shared MIME database and ``mimeapps.list``."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from dipecs_collector.files.user_dirs import UserDirs
from dipecs_spec.fields import app_id

#: Desktop entries by section and type.
_Associations: TypeAlias = defaultdict[tuple[str, str], list[str]]
_MAX_CANDIDATES = 64


def opens_with(name: str, user_dirs: UserDirs) -> str | None:
    """The app id for a file of this name. Its content is never read."""
    kinds = _kinds(name, user_dirs)
    if not kinds:
        return None
    entry_dirs = [f"{folder}/applications" for folder in user_dirs.data_dirs]
    prefixes = [*(f"{desktop.lower()}-" for desktop in user_dirs.desktops), ""]
    choices = [
        _associations(user_dirs.read(f"{folder}/{prefix}mimeapps.list"))
        for folder in user_dirs.config_dirs + entry_dirs
        for prefix in prefixes
    ]
    caches = [_associations(user_dirs.read(f"{folder}/mimeinfo.cache")) for folder in entry_dirs]
    for kind in kinds:
        for entry in list(_candidates(kind, choices, caches))[:_MAX_CANDIDATES]:
            if _is_installed(entry, entry_dirs, user_dirs):
                return app_id(entry.removesuffix(".desktop"))
    return None


def _kinds(name: str, user_dirs: UserDirs) -> list[str]:
    """Return the file's MIME type, followed by its aliases and parent types."""

    def rows(file: str, separator: str) -> Iterator[list[str]]:
        for folder in user_dirs.data_dirs:
            for line in user_dirs.read(f"{folder}/mime/{file}").splitlines():
                yield line.split(separator)

    matches = [
        (int(row[0]), len(row[2]), row[1])
        for row in rows("globs2", ":")
        if len(row) > 2 and row[0].isdecimal() and len(row[0]) < 4 and row[2].startswith("*.")
        if (name if "cs" in row[3:] else name.lower()).endswith(row[2][1:])
    ]
    if not matches:
        return []
    kinds = [max(matches, key=lambda match: match[:2])[2]]
    pairs = [row for row in rows("subclasses", " ") if len(row) == 2]
    # Entries often still list a type under its older name.
    pairs = [row[::-1] for row in rows("aliases", " ") if len(row) == 2] + pairs
    for kind in kinds:
        if len(kinds) < _MAX_CANDIDATES:
            kinds += [wider for narrow, wider in pairs if narrow == kind and wider not in kinds]
    return kinds[:_MAX_CANDIDATES]


def _associations(text: str) -> _Associations:
    found: _Associations = defaultdict(list)
    section = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        else:
            kind, _, entries = line.partition("=")
            found[section, kind.strip()] += filter(None, map(str.strip, entries.split(";")))
    return found


def _candidates(
    kind: str, choices: list[_Associations], caches: list[_Associations]
) -> Iterator[str]:
    for choice in choices:
        yield from choice["Default Applications", kind]
    removed: set[str] = set()
    for choice in choices:
        yield from (entry for entry in choice["Added Associations", kind] if entry not in removed)
        removed.update(choice["Removed Associations", kind])
    for cache in caches:
        yield from (entry for entry in cache["MIME Cache", kind] if entry not in removed)


def _is_installed(entry: str, entry_dirs: list[str], user_dirs: UserDirs) -> bool:
    """Whether the entry exists. ``kde4-okular.desktop`` may be ``kde4/okular.desktop``."""
    if "/" in entry or not entry.endswith(".desktop"):
        return False
    for folder in entry_dirs:
        for name in {entry, entry.replace("-", "/", 1)}:
            if text := user_dirs.read(f"{folder}/{name}"):
                return "Hidden=true" not in text.splitlines()
    return False
