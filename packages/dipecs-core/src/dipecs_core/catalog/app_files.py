"""Tells an app's own files from the user's documents, by an allow-list of paths."""

import re
from collections.abc import Iterable, Iterator

from dipecs_spec.host.mounts import is_within
from dipecs_spec.profiles import AppLayout, FileRanges

_SYSTEM = re.compile(
    r"/(usr(?!/home/|/(local/)?src/)|s?bin|lib(32|64)?|etc|app|snap|apex|system|vendor"
    r"|(nix|gnu)/store|(sysroot/)?ostree/deploy/[^/]+/deploy|home/linuxbrew/\.linuxbrew"
    r"|var/lib/(flatpak|snapd/(snap|desktop))|var/cache/fontconfig)/"
)
_SYSTEM_BASE_FOLDERS = ("/var/lib", "/var/cache", "/opt", "/var/opt")
_USER_FOLDERS = "Desktop|Documents|Downloads|Music|Pictures|Public|Templates|Videos"
#: Folders in which unrelated files lie side by side: homes, temporary folders and disks' roots.
_MIXED = re.compile(
    r"|/(opt|srv|var|var/opt|data|root|var/roothome|tmp|var/tmp|var/mail|var/spool|dev/shm)"
    r"|(/var|/usr)?/(home|mnt)(/[^/]+)?|(/run)?/media(/[^/]+){0,2}"
    rf"|.*/({_USER_FOLDERS}|tmp|\.local|\.var/app)"
)
_PACKAGE_FOLDER = re.compile(r"(/opt|/usr(/local)?/(lib|lib64|libexec|share))/[^/]+(?=/)")
_PROGRAM_FOLDER = re.compile(r"(/usr)?/(s?bin|libexec)$")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_PYTHON_PACKAGE = re.compile(r"/lib(64)?/python[\d.]+t?/")

#: What any app may read in a base folder: fonts, themes, toolkits' settings, and runtimes.
_SHARED = re.compile(
    r"(fonts|fontconfig|icons|themes|mime|glib-2\.0|dconf|gtk-[\d.]+|gstreamer-[\d.]+"
    r"|mesa_shader_cache\w*|flatpak/(app|runtime))/"
)
#: Vendors whose apps have their folders one level down, as in ``~/.mozilla/firefox``.
_VENDORS = frozenset({"bravesoftware", "google", "jetbrains", "microsoft", "mozilla"})
_NAME_SUFFIX = re.compile(
    r"(\.(bin|cfg|conf|d|ini|jar|js|json|py|sh|toml)|(?<=..)rc|[-_. ]\d+"
    r"|[-_ ](beta|bin|browser|desktop|esr|nightly|stable))+$"
)

#: Editors name their swap, lock and backup files after the document.
_WORKING_COPY = re.compile(r"/\.[^/]*\.(sw[a-p]|kate-swp)$|/(\.~lock\.|\.?#|~\$)[^/]*$|~$")
_SECRETS = re.compile(r"/(\.ssh|\.gnupg|\.password-store|keyrings|\.?Trash(-\d+)?)/")
#: Within an app's own folders, what is kept for each document.
_PRIVATE_PART = re.compile(
    rf"/({_USER_FOLDERS}|(?i:\.?(git|trash|thumbnails"
    r"|(swap|swp|backup|undo|auto-?save)[-\w]*|docdata|recent[-\w]*|sessions?)))/"
    r"|\.(sw[a-p]|bak|lock)$|[%!]|=\+"
)
_DOCUMENTS_COMPARED = 64


class AppFiles:
    """The files of one app: the system's, its install folder, and its config, cache and data.

    ``read`` lists the files that its launches read. Document names are taken from it.
    """

    def __init__(self, app: str, layout: AppLayout, read: Iterable[FileRanges] = ()) -> None:
        # A system account's home may be / or /usr/sbin.
        self._homes = [home for home in layout.homes if _PROGRAM_FOLDER.sub("", home).strip("/")]
        self._bases = [*layout.base_folders, *_SYSTEM_BASE_FOLDERS]
        self._bases += (f"{home}/{rest}" for home in self._homes for rest in (".var/app", "snap"))
        self._mixed = {*self._homes, *self._bases, *layout.user_folders}
        own = (*layout.executables, *layout.scripts)
        self._programs = {*own, *layout.helpers}
        self._runs_python = any(_base_name(path).startswith("python") for path in self._programs)
        packages = (match[0] for path in own if (match := _PACKAGE_FOLDER.match(path)))
        names = (app, app.rpartition(".")[2], *map(_base_name, (*own, *packages)))
        self._names = set(map(_normalized, names)) - {""}
        # A script in a documents folder does not make that folder an install folder.
        among_documents = {
            script
            for script in layout.scripts
            if "/Documents/" in script or (layout.documents and is_within(script, layout.documents))
        }
        self._installed = {f"{home}/.local/lib" for home in self._homes}
        self._installed.update(
            filter(None, map(self._install_folder, self._programs - among_documents))
        )
        encoded = (r"[\W_]+".join(map(re.escape, f"{home}/".split("/"))) for home in self._homes)
        self._encoded_home = re.compile("|".join(encoded) or "(?!)")
        self._documents: list[str] = []
        others = (file.path for file in read if "/." not in file.path and not self.includes(file))
        self._documents = [name for name in map(_base_name, others) if "." in name]
        del self._documents[_DOCUMENTS_COMPARED:]

    def includes(self, file: FileRanges) -> bool:
        path = file.path
        is_loaded_library = file.ranges and _LIBRARY.search(path)
        if path in self._programs or is_loaded_library:
            return True
        if _WORKING_COPY.search(path):
            return False
        if _SYSTEM.match(path) and not is_within(path, *self._homes):
            return True
        if _SECRETS.search(path):
            return False
        if self._runs_python and _PYTHON_PACKAGE.search(path):
            return True
        parts = [path[len(folder) :] for folder in self._own_folders(path)]
        return bool(parts) and not self._names_a_document(max(parts, key=len))

    def _install_folder(self, program: str) -> str | None:
        if _SYSTEM.match(program) and not is_within(program, *self._homes):
            return None
        if program.lower().endswith(".appimage"):
            return None
        folder = program.rpartition("/")[0]
        package = _PACKAGE_FOLDER.match(program)
        above = package[0] if package else _PROGRAM_FOLDER.sub("", folder)
        # ~/.cargo/bin holds many apps, and ~/.cargo belongs to none of them.
        if any(re.fullmatch(rf"{re.escape(home)}/\.[^/]+", above) for home in self._homes):
            above = folder
        fitting = (each for each in (above, folder) if each not in self._mixed)
        return next((each for each in fitting if not _MIXED.fullmatch(each)), None)

    def _own_folders(self, path: str) -> Iterator[str]:
        """Yield the app's own folders that contain this path."""
        around = [folder for folder in self._mixed if is_within(path, folder)]
        for folder in self._installed:
            # A portable app may have a home inside its install folder.
            if is_within(path, folder) and not any(is_within(each, folder) for each in around):
                yield folder
        for folder in around:
            rest = path[len(folder) + 1 :]
            if folder in self._bases or (folder in self._homes and rest.startswith(".")):
                first, second, *_ = map(_normalized, f"{rest}/".split("/"))
                is_named = first in self._names or (first in _VENDORS and second in self._names)
                if is_named or _SHARED.match(rest.removeprefix(".")):
                    yield folder

    def _names_a_document(self, part: str) -> bool:
        name = _base_name(part)
        return bool(
            _PRIVATE_PART.search(part)
            or self._encoded_home.search(part)
            or any(document in name for document in self._documents)
        )


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _normalized(name: str) -> str:
    """Reduce ``gimp-2.10``, ``GIMP``, ``.gimprc`` and ``gimp.conf`` to ``gimp``."""
    return re.sub(r"[\W_]", "", _NAME_SUFFIX.sub("", name.lower()))
