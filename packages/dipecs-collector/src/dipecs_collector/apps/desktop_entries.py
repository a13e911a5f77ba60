"""Read ``.desktop`` files, and resolve each to the program that it runs. Every call blocks."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from dipecs_collector.apps.identity import stable_name
from dipecs_collector.apps.interpreters import Inline, Script, family_of, script_of
from dipecs_collector.apps.roles import Role, role_of
from dipecs_collector.linux.regular_files import read_regular
from dipecs_spec.fields import app_id

MAX_FILE_BYTES = 64 * 1024
MAX_FILES = 2000
MAX_VALUE_CHARS = 1024
_MAX_WRAPPERS = 3
_SHARED_BINS = (Path("/bin"), Path("/usr/bin"))

_MAIN_GROUP = re.compile(r"^\[Desktop Entry\][ \t\r]*\n(.*?)(?=^\[|\Z)", re.M | re.S)
_FIELD = re.compile(r"^([A-Za-z-]+)[ \t]*=(.*)", re.M)
_EXEC_LINE = re.compile(r"^[ \t]*(?:\w+=\S*[ \t]+)*exec[ \t]+(?:-a[ \t]+\S+[ \t]+)?(.*)", re.M)
_NO_COMMAND = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?|exec|\$\{?\w+\}?", re.S)


@attrs.frozen(kw_only=True)
class DesktopEntry:
    """``keys`` match ``Program.keys``: the command's own first, then what its wrappers run.

    ``loose_names`` are base names to match when the real executable's folder cannot be known.
    """

    id: str
    package: str | None = None
    name: str = ""
    wm_class: str = ""
    keys: tuple[str, ...] = attrs.field(default=(), repr=False)
    loose_names: tuple[str, ...] = ()
    executable: str | None = attrs.field(default=None, repr=False)
    arguments: int = 0
    is_listed: bool = True
    is_terminal: bool = False
    is_deleted: bool = False


def entry_files(folders: Sequence[str]) -> list[tuple[str, str, int]]:
    """The id, path and change time of each entry. An earlier folder hides a later one's ids."""
    found: dict[str, tuple[str, str, int]] = {}
    for folder in folders:
        for prefix, file in itertools.islice(_walk(f"{folder}/applications", ""), MAX_FILES):
            if file.name.endswith(".desktop"):
                name = app_id(prefix + file.name.removesuffix(".desktop"))
                with contextlib.suppress(OSError):
                    found.setdefault(name, (name, file.path, file.stat().st_ctime_ns))
    return sorted(found.values())


def _walk(folder: str, prefix: str, depth: int = 4) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with contextlib.suppress(OSError), os.scandir(folder) as files:
        for file in files:
            yield prefix, file
            if depth and file.is_dir(follow_symlinks=False):
                yield from _walk(file.path, f"{prefix}{file.name}-", depth - 1)


def read_entry(entry_id: str, path: str, search_path: str, uid: int) -> DesktopEntry | None:
    """Parse a desktop entry. Returns None unless it describes or hides an application."""
    group = _MAIN_GROUP.search(read_regular(path, MAX_FILE_BYTES, uid))
    if group is None or not entry_id:
        return None
    fields = {key: value[:MAX_VALUE_CHARS].strip() for key, value in _FIELD.findall(group[1])}
    if fields.get("Hidden") == "true":
        return DesktopEntry(id=entry_id, is_deleted=True)
    if fields.get("Type", "Application") != "Application":
        return None
    command = fields.get("Exec", "").replace("\\\\", "\\")
    words = _unwrapped([word for word in _split(command) if not re.fullmatch("%[a-zA-Z]", word)])
    package = fields.get("X-Flatpak") or fields.get("X-SnapInstanceName")
    resolver = _CommandResolver(search_path, uid, entry_id)
    if not package:
        resolver.follow(words)
        if not resolver.executable:
            resolver.follow([fields.get("TryExec", "")])
    return DesktopEntry(
        id=entry_id,
        package=app_id(package) if package else None,
        name=app_id(fields.get("Name", "")),
        wm_class=app_id(fields.get("StartupWMClass", "")),
        keys=tuple(dict.fromkeys(resolver.keys)),
        loose_names=tuple(dict.fromkeys(resolver.loose_names)),
        executable=resolver.executable,
        arguments=len(words[1:]),
        is_listed=fields.get("NoDisplay") != "true",
        is_terminal="TerminalEmulator" in fields.get("Categories", "").split(";"),
    )


def find_executable(name: str, search_path: str, uid: int) -> str | None:
    """Resolve a command to the binary that finally runs, through links and wrapper scripts."""
    resolver = _CommandResolver(search_path, uid, name)
    resolver.follow([name])
    return resolver.executable


@attrs.define
class _CommandResolver:
    """Follows a command through links and wrapper scripts, collecting the paths it passes."""

    search_path: str
    uid: int
    entry_id: str
    keys: list[str] = attrs.Factory(list)
    loose_names: list[str] = attrs.Factory(list)
    executable: str | None = None

    def follow(self, words: Sequence[str], depth: int = 0) -> None:
        if not words or not words[0] or "\0" in "".join(words):
            return
        name = stable_name(words[0])
        role = role_of(name)
        if role not in (Role.APP, Role.TERMINAL, Role.DESKTOP):
            return
        if role is Role.TERMINAL and not {"-e", "-x", "--"}.isdisjoint(words):
            return  # the entry is for what runs in the terminal
        path = shutil.which(words[0], path=self.search_path)
        if family := family_of(name):
            script = script_of(family, words[1:])
            if isinstance(script, Script):
                self.executable = path and os.path.realpath(path)
                self.keys.append(script.name)
                if script.name.startswith("/"):
                    self._follow_file(script.name, depth)
        elif path is not None:
            self.executable = os.path.realpath(path)
            has_operands = any(not word.startswith(("-", "$", "%")) for word in words[1:])
            is_general = Path(path).parent in _SHARED_BINS and name not in self.entry_id.lower()
            if not (has_operands and is_general):  # "ssh work" does not speak for every ssh
                self._follow_file(path, depth)
        elif "/" not in words[0] and not depth:
            self.loose_names.append(name)  # it may be on the user's PATH, which is not ours

    def _follow_file(self, path: str, depth: int) -> None:
        real = os.path.realpath(path)
        self.keys += (real, path)
        if real.startswith("/nix/store/"):
            self.loose_names.append(stable_name(real))
        if read_regular(real, 2, self.uid) != "#!" or depth >= _MAX_WRAPPERS:
            return
        text = read_regular(real, MAX_FILE_BYTES, self.uid)
        interpreter = _unwrapped(text[2:].partition("\n")[0].split())
        if not interpreter or family_of(stable_name(interpreter[0])) != "sh":
            return
        self.loose_names += (stable_name(real), stable_name(path))
        for line in _EXEC_LINE.findall(text)[-1:]:
            # In "$HERE/program" the variable nearly always holds the script's own folder.
            here = f"{Path(real).parent}/"
            words = [
                here + word.rpartition("/")[2] if "$" in word and "/" in word else word
                for word in _split(line[:MAX_VALUE_CHARS])
            ]
            self.follow(_unwrapped(words), depth + 1)
        if self.executable == real:
            name = stable_name(real)
            beside = shutil.which(name, path=f"{Path(real).parent.parent}/lib/{name}")
            self.executable = os.path.realpath(beside) if beside else real


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def _unwrapped(words: Sequence[str]) -> Sequence[str]:
    """A command without the ``env A=b``, ``nice -n 5`` or ``sh -c`` before it."""
    for index, word in enumerate(words):
        name = stable_name(word)
        if _NO_COMMAND.fullmatch(word) or role_of(name) is Role.WRAPPER:
            continue
        if index and words[index - 1] == "-u":
            continue
        if family_of(name) == "sh" and script_of("sh", words[index + 1 :]) == Inline():
            code = next((word for word in words[index + 1 :] if not word.startswith("-")), "")
            return _unwrapped(_split(re.split(r"&&|;", code.rstrip("; "))[-1]))
        return words[index:]
    return ()
