"""Identify the program that a process runs, by a name that is stable across upgrades."""

import os
import re
from pathlib import Path

import attrs

from dipecs_collector.apps.interpreters import Inline, Script, family_of, script_of
from dipecs_collector.apps.roles import Role, role_of
from dipecs_collector.linux.regular_files import read_regular
from dipecs_spec.fields import app_id

MAX_READ_BYTES = 256 * 1024  # a Java class path can be this long
_FIRST_ANDROID_APP_UID = 10_000
_ANDROID_UIDS_PER_USER = 100_000

_ANDROID_PACKAGE = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+(?=:|$)")
_APPIMAGE_MOUNT = re.compile(r"/\.mount_([^/]*)[^/]{6}/|/appimage_extracted_[0-9a-f]+/")
_INSTALLED_PACKAGE = re.compile(
    r"(?:/var/lib/snapd)?/snap/(?!core\d*/|snapd/|bin/)([^/]+)/(?:x?\d+|current)/"
    r"|.*/flatpak/app/([^/]+)/"
)
_VERSION = re.compile(r"[-_. ](v?\d+(?![A-Za-z\d])|x86[-_]64|x64|amd64|aarch64|arm64|armhf).*")
_NIX_WRAPPED = re.compile(r"\.+(.+?)(-wrapped_*)+")
_QUERY = re.compile(r"--?(version|help|usage)|--help-[a-z-]+|-\?")
_MULTI_CALL = ("busybox", "toybox", "coreutils")


@attrs.frozen(kw_only=True)
class Program:
    """The program that a process runs.

    ``keys`` are the paths or module name to match against desktop entries. ``is_package`` means
    that ``name`` is a Flatpak, Snap or Android id. ``is_guess`` means that the command line was
    needed but unusable.
    """

    name: str
    role: Role
    executable: str | None = attrs.field(repr=False)
    keys: tuple[str, ...] = attrs.field(default=(), repr=False)
    is_package: bool = False
    is_interpreted: bool = False
    is_guess: bool = False


def stable_name(path: str) -> str:
    """Return a file's base name without version, architecture or Nix wrapper decoration."""
    folder, _, name = path.rstrip("/").rpartition("/")
    if name in ("__main__.py", ".", "..") and folder:
        return stable_name(folder)
    if wrapped := _NIX_WRAPPED.fullmatch(name):
        name = wrapped[1]
    stem, _, suffix = name.rpartition(".")
    if stem and suffix.lower() == "appimage":
        name = _VERSION.sub("", stem) or stem
    elif stem and suffix == "jar":
        name = f"{_VERSION.sub('', stem) or stem}.jar"
    return app_id(name) or "unnamed"


def executable_path(process_dir: str) -> str | None:
    """Read the exe link, which never blocks. None for a zombie or an untraceable process."""
    try:
        return os.readlink(f"{process_dir}/exe").removesuffix(" (deleted)")  # noqa: PTH115
    except OSError:
        return None


def needs_details(executable: str | None, comm: str) -> bool:
    """Whether it takes ``detailed_program`` to tell what this process is."""
    name = _base_name(executable, comm)
    path = executable or ""
    return bool(
        family_of(name)
        or name.startswith("app_process")
        or path.startswith("/app/")
        or _APPIMAGE_MOUNT.search(path)
    )


def plain_program(executable: str | None, comm: str) -> Program:
    """Identify a program from its executable's path and its comm alone."""
    name = _base_name(executable, comm)
    if name.startswith("app_process"):
        return Program(name=name, role=Role.EXEMPT, executable=executable, is_guess=True)
    if family := family_of(name):
        # The kernel names a process after the script if that was run through its #! line.
        role = role_of(comm)
        if role is Role.APP and family == "sh":
            role = Role.LAUNCHER
        name = re.sub(r"(?<=\d)\.[\d.]+[dmt]?$", "", name)
        return Program(
            name=name, role=role, executable=executable, is_interpreted=True, is_guess=True
        )
    is_multi_call = executable is None or executable.endswith(_MULTI_CALL)
    return _program(name, executable, () if is_multi_call or not executable else (executable,))


def detailed_program(process_dir: str, executable: str | None, comm: str, uid: int) -> Program:
    """Like ``plain_program``, with reads that may block for ever."""
    program = plain_program(executable, comm)
    if program.name.startswith("app_process"):
        package = _ANDROID_PACKAGE.match(_words(f"{process_dir}/cmdline")[0])
        if package and uid % _ANDROID_UIDS_PER_USER >= _FIRST_ANDROID_APP_UID:
            return Program(
                name=app_id(package[0]), role=Role.APP, executable=executable, is_package=True
            )
        return program
    if family := family_of(program.name):
        program = _interpreted(process_dir, family, program)
    for path in (executable or "", *program.keys):
        if path.startswith("/app/") and (flatpak := _flatpak_id(process_dir)):
            return attrs.evolve(program, name=flatpak, is_package=True)
        if mount := _APPIMAGE_MOUNT.search(path):
            return _appimage(process_dir, program, mount[1])
    return program


def is_query(process_dir: str, program: Program) -> bool:
    """Whether a program was only asked for its version or help. May block for ever.

    Other options may come first, since launch scripts add their own.
    """
    _, *arguments = _words(f"{process_dir}/cmdline")
    family = family_of(stable_name(program.executable or ""))
    if family and isinstance(script := script_of(family, arguments), Script):
        ends = (at for at, word in enumerate(arguments, 1) if word.endswith(script.name))
        arguments = arguments[next(ends, 0) :]
    return arguments in (["-h"], ["-V"]) or (
        all(word.startswith("-") and word != "--" for word in arguments)
        and any(map(_QUERY.fullmatch, arguments))
    )


def _base_name(executable: str | None, comm: str) -> str:
    name = stable_name(executable) if executable else ""
    return name if name and name not in _MULTI_CALL else stable_name(re.split("[/: ]", comm)[0])


def _program(name: str, executable: str | None, keys: tuple[str, ...]) -> Program:
    role = role_of(name)
    for key in keys:
        if package := _INSTALLED_PACKAGE.match(key):
            name = app_id(package[1] or package[2])
            return Program(name=name, role=role, executable=executable, keys=keys, is_package=True)
    return Program(name=name, role=role, executable=executable, keys=keys)


def _interpreted(process_dir: str, family: str, bare: Program) -> Program:
    title, *arguments = _words(f"{process_dir}/cmdline")
    if title.endswith(_MULTI_CALL) and arguments:
        title, *arguments = arguments
    # A process may write anything over its command line. A login shell's name starts with a dash.
    if family_of(stable_name(title.removeprefix("-"))) != family:
        return bare
    match script_of(family, arguments):
        case Script(name, is_module=True):
            program = _program(app_id(name), bare.executable, (name,))
        case Script(path):
            if not path.startswith("/"):
                path = os.path.normpath(Path(os.path.realpath(f"{process_dir}/cwd"), path))
            keys = tuple(dict.fromkeys((path, os.path.realpath(path))))
            program = _program(stable_name(path), bare.executable, keys)
        case Inline() if family == "sh":
            program = attrs.evolve(bare, role=Role.WRAPPER)
        case _:
            program = bare
    return attrs.evolve(program, is_interpreted=True, is_guess=False)


def _appimage(process_dir: str, program: Program, mount_name: str | None) -> Program:
    """Name an AppImage by its ``APPIMAGE`` variable, since its mount path is random."""
    for variable in _words(f"{process_dir}/environ"):
        if variable.startswith("APPIMAGE=/"):
            image = variable.removeprefix("APPIMAGE=")
            return attrs.evolve(program, name=stable_name(image), keys=(image,))
    if program.name.startswith("AppRun") and mount_name:
        return attrs.evolve(program, name=stable_name(mount_name))
    return program


def _flatpak_id(process_dir: str) -> str | None:
    info = read_regular(f"{process_dir}/root/.flatpak-info", MAX_READ_BYTES)
    match = re.search(r"^\[Application\]\n(?:[^\[\n].*\n)*?name=([\w.-]+)$", info, re.M)
    return app_id(match[1]) if match else None


def _words(path: str) -> list[str]:
    """The NUL-separated words of a file, at least one. A word that was cut off is dropped."""
    try:
        with Path(path).open("rb") as file:
            text = os.fsdecode(file.read(MAX_READ_BYTES))
    except OSError:
        return [""]
    return text.split("\0")[:-1] or [text]
