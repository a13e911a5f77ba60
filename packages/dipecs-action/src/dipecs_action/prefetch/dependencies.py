"""What the kernel and the dynamic loader would load for a program, found without running it.

``ldd`` is no help here: it may execute the file that it is asked about.
"""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from dipecs_action.linux.user_files import UserFiles
from dipecs_spec.host.mounts import is_within
from dipecs_spec.host.ranges import Ranges, within
from dipecs_spec.profiles import FileRanges

_MAX_FILES = 512
_MAX_TAGS = 1024
_MAX_SCRIPT_BYTES = 4 << 20
_PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_LIBRARY_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


@attrs.frozen
class _Program:
    ranges: Ranges
    machine: tuple[int, str] | None = None
    interpreters: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()


def dependencies(
    executable: str,
    files: UserFiles,
    check_cancelled: Callable[[], None],
    excluded: Sequence[str] = (),
) -> tuple[FileRanges, ...]:
    """Find a program's file, interpreter and libraries, as far as they can be read.

    Nothing within ``excluded`` is opened.
    """
    system = (*_configured_folders("/etc/ld.so.conf"), *_LIBRARY_FOLDERS)
    found: dict[str, FileRanges] = {}
    named: set[str] = set()
    # The places to try, the machine that the file must be for, and the RPATH that it inherits.
    queue: list[tuple[Iterable[str], tuple[int, str] | None, tuple[str, ...]]]
    queue = [([executable], None, ())]
    for places, machine, inherited in itertools.islice(queue, _MAX_FILES):
        check_cancelled()
        for file, program in _readable(places, files, excluded):
            if machine not in (None, program.machine):
                continue
            if file.path not in found:
                found[file.path] = file
                rpath = () if program.runpath else program.rpath + inherited
                for name in program.interpreters:
                    queue.append((_places(name, _PROGRAM_FOLDERS), None, ()))
                for name in program.libraries:
                    if name not in named:
                        named.add(name)
                        folders = rpath + program.runpath + system
                        queue.append((_places(name, folders), program.machine, rpath))
            break
    return tuple(found.values())


def _places(name: str, folders: tuple[str, ...]) -> Iterable[str]:
    return [name] if "/" in name else (f"{folder}/{name}" for folder in folders)


def _readable(
    places: Iterable[str], files: UserFiles, excluded: Sequence[str]
) -> Iterator[tuple[FileRanges, _Program]]:
    for place in places:
        try:
            path = files.real_path(place)
            if is_within(path, *excluded):
                continue
            with files.open(path) as (fd, status):
                program = _read_program(fd, status.st_size, path.rpartition("/")[0])
        except OSError:
            continue
        ranges = within(program.ranges, status.st_size)
        yield (
            FileRanges(path=path, size=status.st_size, mtime_ns=status.st_mtime_ns, ranges=ranges),
            program,
        )


def _read_program(fd: int, size: int, folder: str) -> _Program:
    head = os.pread(fd, 256, 0)
    if head.startswith(b"\x7fELF"):
        with suppress(Exception):  # pyelftools fails in many ways on a damaged file
            if within((program := _read_elf(fd, folder)).ranges, size):
                return program
    words = os.fsdecode(head[2:].partition(b"\n")[0]).split() if head.startswith(b"#!") else []
    if words and words[0].endswith("/env"):
        words[1:] = [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]
    else:
        del words[1:]
    return _Program(((0, min(size, _MAX_SCRIPT_BYTES)),), interpreters=tuple(words))


def _read_elf(fd: int, folder: str) -> _Program:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile
    from elftools.elf.segments import InterpSegment

    loaded, interpreters = [], []
    names: dict[str, list[str]] = {"DT_NEEDED": [], "DT_RPATH": [], "DT_RUNPATH": []}
    with open(fd, "rb", closefd=False) as stream:
        elf = ELFFile(stream)
        for segment in itertools.islice(elf.iter_segments(), _MAX_TAGS):
            if segment["p_type"] == "PT_LOAD":
                loaded.append((segment["p_offset"], segment["p_filesz"]))
            elif isinstance(segment, InterpSegment):
                interpreters.append(segment.get_interp_name())
            elif isinstance(segment, DynamicSegment):
                for tag in itertools.islice(segment.iter_tags(), _MAX_TAGS):
                    if (kind := tag["d_tag"]) in names:
                        names[kind].append(getattr(tag, kind[3:].lower()))

    def folders(kind: str) -> tuple[str, ...]:
        joined = ":".join(names[kind]).replace("${ORIGIN}", folder).replace("$ORIGIN", folder)
        return tuple(filter(None, joined.split(":")))[:64]

    return _Program(
        tuple(loaded),
        (elf.elfclass, elf["e_machine"]),
        tuple(interpreters),
        tuple(names["DT_NEEDED"]),
        folders("DT_RPATH"),
        folders("DT_RUNPATH"),
    )


def _configured_folders(config: str, depth: int = 4) -> Iterator[str]:
    try:
        lines = os.fsdecode(Path(config).read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        match line.partition("#")[0].split():
            case ["include", pattern] if depth:
                for included in sorted(glob.glob(str(Path(config).parent / pattern))):  # noqa: PTH207
                    yield from _configured_folders(included, depth - 1)
            case [folder]:
                yield folder
