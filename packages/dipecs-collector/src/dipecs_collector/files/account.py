"""A user's folders and desktop settings, by the XDG specifications."""

import os
import pwd
import re
from collections.abc import Mapping

from dipecs_collector.files.places import Places
from dipecs_collector.regular_files import read_regular

_MAX_SETTINGS_BYTES = 1 << 20
_DATA_DIRS = (
    "{home}/.local/share/flatpak/exports/share:/var/lib/flatpak/exports/share"
    ":/usr/local/share:/usr/share:/var/lib/snapd/desktop"
)


class Account:
    """The daemon's own user has its environment; others have the defaults. Waits for the disk."""

    def __init__(self, uid: int, places: Places) -> None:
        self.uid = uid
        self._places = places
        env: Mapping[str, str] = os.environ if uid == os.geteuid() else {}
        self._home = home = env.get("HOME") or _home_of(uid)

        def folders(name: str, default: str) -> list[str]:
            listed = (env.get(name) or default.format(home=home)).split(":")
            return [folder for folder in listed if folder.startswith("/")]

        self._config_home = folders("XDG_CONFIG_HOME", "{home}/.config")
        self.config_dirs = self._config_home + folders("XDG_CONFIG_DIRS", "/etc/xdg")
        self.data_dirs = folders("XDG_DATA_HOME", "{home}/.local/share")
        self.data_dirs += folders("XDG_DATA_DIRS", _DATA_DIRS)
        self.desktops = [name for name in env.get("XDG_CURRENT_DESKTOP", "").split(":") if name]

    def downloads(self) -> str | None:
        return self._user_folder("DOWNLOAD", "Downloads")

    def documents(self) -> str | None:
        return self._user_folder("DOCUMENTS", "Documents")

    def _user_folder(self, key: str, default: str) -> str | None:
        """A folder that is set to the home itself is switched off."""
        text = "\n".join(self.read(f"{folder}/user-dirs.dirs") for folder in self._config_home)
        settings = re.findall(rf'^\s*XDG_{key}_DIR\s*=\s*"(\$HOME|)(/.*|)"', text, re.MULTILINE)
        in_home, rest = settings[-1] if settings else ("$HOME", f"/{default}")
        path = (self._home if in_home else "") + re.sub(r"\\(.)", r"\1", rest)
        folder = self._places.resolve(path) if path else None
        return None if folder == self._places.resolve(self._home) else folder

    def read(self, path: str) -> str:
        """A settings file's text, or nothing."""
        real = self._places.resolve(path) if "\0" not in path else None
        return read_regular(real, _MAX_SETTINGS_BYTES, self.uid).replace("\0", "") if real else ""


def _home_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        return "/nonexistent"
