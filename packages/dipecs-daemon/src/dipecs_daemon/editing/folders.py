"""Parses and checks the folders that a user types for ``sources.exclude_folders``."""

import difflib
import os
import re
from pathlib import Path

_PATH_START = re.compile(r"""\s*["']?(/|~|\.\.?/)""")


def full_path(folder: str) -> str:
    """Expand ``~`` and ``.`` now, since the daemon has another home and working folder."""
    return os.path.normpath(Path(os.path.expanduser(folder)).absolute())  # noqa: PTH111


def split_folders(text: str) -> list[str]:
    """Split at commas, except those that are part of a name, as in ``/x/Taxes, 2024``."""
    pieces, folders = [piece for piece in text.split(",") if piece.strip()], []
    while pieces:
        # The longest run that exists; else up to the next piece that begins as a path does.
        runs = (n for n in range(len(pieces), 0, -1) if _exists(",".join(pieces[:n])))
        starts = (n for n in range(1, len(pieces)) if _PATH_START.match(pieces[n]))
        end = next(starts, len(pieces))
        count = next(runs, end)
        if count < end and not any(
            _exists(",".join(pieces[count:n])) for n in range(end, count, -1)
        ):
            count = end
        folders.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return folders


def is_missing(folder: str) -> bool:
    """Whether the folder is known not to exist. False if permission to check is denied."""
    try:
        os.lstat(full_path(folder))
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        pass
    return False


def nearest_folder(folder: str) -> str | None:
    """Find the existing path of which ``folder`` is probably a misspelling."""
    found = Path("/")
    for name in Path(full_path(folder)).parts[1:]:
        if is_missing(str(found / name)):
            try:
                names = {each.name.casefold(): each.name for each in found.iterdir()}
            except OSError:
                return None
            if not (near := difflib.get_close_matches(name.casefold(), names, 1, 0.8)):
                return None
            name = names[near[0]]
        found /= name
    return str(found)


def _exists(folder: str) -> bool:
    return os.path.lexists(full_path(folder.strip()))
