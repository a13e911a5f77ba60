"""List the folders in which a user keeps documents and downloads. Every call blocks."""

import contextlib
import itertools
import os
from collections.abc import Iterator

from dipecs_collector.files.user_dirs import UserDirs
from dipecs_collector.linux.path_filter import PathFilter, is_personal

#: For each user. Marks are limited, and other programs need them too.
MAX_FOLDERS = 256
_MAX_ENTRIES = 4096
_MAX_HIDDEN_FILES = 128
#: A folder with one of these is a source tree, where a build would cause an event for each open.
_SOURCE_TREE = frozenset(
    {".git", ".hg", "CMakeLists.txt", "Cargo.toml", "Makefile", "build.ninja", "package.json"}
)


def personal_folders(user: UserDirs, path_filter: PathFilter, *, in_home: bool) -> list[str]:
    """Downloads, Documents and, if ``in_home``, the rest of the home folder; nearest first."""
    roots = [user.downloads(), user.documents()]
    if in_home:
        roots += [*user.user_folders(), path_filter.resolve(user.home)]
    ahead = list(dict.fromkeys(filter(None, roots)))
    root_count, found = len(ahead), []
    for number, folder in enumerate(ahead):
        if not path_filter.allows(folder) or not os.path.isdir(folder):  # noqa: PTH112
            continue
        entries = list(_entries(folder))
        if number < root_count or _SOURCE_TREE.isdisjoint(entry.name for entry in entries):
            found.append(folder)
            inner = (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
            new = (path for path in inner if is_personal(path) and path not in ahead)
            ahead += itertools.islice(new, max(0, MAX_FOLDERS - len(ahead)))
    return found


def hidden_files(user: UserDirs, path_filter: PathFilter) -> list[str]:
    """The settings directly in the home folder, which commands such as git open all the time."""
    home = path_filter.resolve(user.home)
    entries = _entries(home) if home and path_filter.allows(home) else ()
    hidden = (each for each in entries if each.name[0] == ".")
    return [each.path for each in hidden if each.is_file(follow_symlinks=False)][:_MAX_HIDDEN_FILES]


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from itertools.islice(entries, _MAX_ENTRIES)
