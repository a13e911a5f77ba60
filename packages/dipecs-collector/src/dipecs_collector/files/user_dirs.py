"""A user's folders and desktop settings, by the XDG specifications."""

import os
import pwd
import re
from collections.abc import Mapping

from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.linux.regular_files import read_regular

_MAX_SETTINGS_BYTES = 1 << 20
_USER_FOLDERS = {
    "DESKTOP": "Desktop",
    "DOCUMENTS": "Documents",
    "DOWNLOAD": "Downloads",
    "MUSIC": "Music",
    "PICTURES": "Pictures",
    "PUBLICSHARE": "Public",
    "TEMPLATES": "Templates",
    "VIDEOS": "Videos",
}
_DATA_DIRS = (
    "{home}/.local/share/flatpak/exports/share:/var/lib/flatpak/exports/share"
    ":/usr/local/share:/usr/share:/var/lib/snapd/desktop"
)


class UserDirs:
    """One user's XDG directories. The methods block on the disk.

    ``env`` defaults to this process's environment for its own user, and to none for others.
    """

    def __init__(
        self, uid: int, path_filter: PathFilter, env: Mapping[str, str] | None = None
    ) -> None:
        self.uid = uid
        self._path_filter = path_filter
        if env is None:
            env = os.environ if uid == os.geteuid() else {}
        self.home = home = env.get("HOME") or _home_of(uid)

        def folders(name: str, default: str) -> list[str]:
            listed = (env.get(name) or default.format(home=home)).split(":")
            return [folder for folder in listed if folder.startswith("/")]

        self._config_home = folders("XDG_CONFIG_HOME", "{home}/.config")
        self.config_dirs = self._config_home + folders("XDG_CONFIG_DIRS", "/etc/xdg")
        data_home = folders("XDG_DATA_HOME", "{home}/.local/share")
        self.data_dirs = data_home + folders("XDG_DATA_DIRS", _DATA_DIRS)
        self.base_folders = self._config_home + data_home
        self.base_folders += folders("XDG_CACHE_HOME", "{home}/.cache")
        self.base_folders += folders("XDG_STATE_HOME", "{home}/.local/state")
        self.desktops = [name for name in env.get("XDG_CURRENT_DESKTOP", "").split(":") if name]

    def downloads(self) -> str | None:
        return self._user_folder("DOWNLOAD")

    def documents(self) -> str | None:
        return self._user_folder("DOCUMENTS")

    def user_folders(self) -> list[str]:
        return list(filter(None, map(self._user_folder, _USER_FOLDERS)))

    def _user_folder(self, key: str) -> str | None:
        """Resolve a folder of user-dirs.dirs. One that is set to the home folder is disabled."""
        setting = rf'^\s*XDG_{key}_DIR\s*=\s*"(\$HOME|)(/.*|)"'
        text = "\n".join(self.read(f"{folder}/user-dirs.dirs") for folder in self._config_home)
        settings = re.findall(setting, text, re.MULTILINE)
        in_home, rest = settings[-1] if settings else ("$HOME", f"/{_USER_FOLDERS[key]}")
        path = (self.home if in_home else "") + re.sub(r"\\(.)", r"\1", rest)
        folder = self._path_filter.resolve(path) if path else None
        return None if folder == self._path_filter.resolve(self.home) else folder

    def read(self, path: str) -> str:
        """Read a settings file, or return "" if that is not possible."""
        real = self._path_filter.resolve(path) if "\0" not in path else None
        return read_regular(real, _MAX_SETTINGS_BYTES, self.uid).replace("\0", "") if real else ""


def _home_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        return "/nonexistent"
