"""Load and attach the BPF programs, and explain failures."""

import errno
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from dipecs_collector._native import ffi, lib
from dipecs_collector.linux.errors import INSTALL_SERVICE, is_out_of_resources
from dipecs_collector.linux.procfs import pid_namespace
from dipecs_spec.protocols.sources import Unavailable

log = logging.getLogger(__name__)

Program = Literal["tasks", "processes", "binder", "launches"]

_KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
_SYS_ADMIN, _PERFMON, _BPF = 1 << 21, 1 << 38, 1 << 39
_loading = threading.Lock()


def explain(error: int) -> Unavailable:
    """Turn an errno from the BPF loader into a reason and a remedy."""
    if error == errno.EPERM:
        return Unavailable(
            "eBPF needs CAP_BPF and CAP_PERFMON, outside any user namespace",
            INSTALL_SERVICE,
        )
    if error == errno.ELIBACC:
        return Unavailable(
            "libbpf 1.0 or later is not installed",
            "install it (Debian and Ubuntu: libbpf1; Fedora and Arch: libbpf)",
        )
    if is_out_of_resources(error):
        return Unavailable(f"eBPF could not be loaded: {os.strerror(error)}", lasting=False)
    return Unavailable(
        f"the kernel did not take the eBPF program: {os.strerror(error)}",
        "use Linux 5.15 or later; `dipecsd --no-daemon --verbose` logs libbpf's reason",
    )


def _check_privilege() -> None:
    """Fail early without the capabilities, rather than after a costly load."""
    status = Path("/proc/self/status").read_bytes()
    held = int(re.findall(rb"^CapEff:\s*(\w+)", status, re.MULTILINE)[0], 16)
    if not (held & _SYS_ADMIN or (held & _BPF and held & _PERFMON)):
        raise explain(errno.EPERM)


def _read_object(program: Program) -> bytes:
    try:
        return (Path(__file__).parents[1] / f"{program}.bpf.o").read_bytes()
    except FileNotFoundError:
        raise Unavailable(
            "dipecs-collector was built without its eBPF programs",
            "install clang, then install DiPECS again with pip's --no-cache-dir",
        ) from None


def _load(program: Program, load: Any, *arguments: object) -> int:
    """Call one of the two loaders in C. Blocks for tens of milliseconds."""
    _check_privilege()
    if not os.access(_KERNEL_BTF, os.R_OK):
        raise Unavailable(
            "the kernel does not describe its types (BTF)",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF, and have /sys mounted",
        )
    code = _read_object(program)
    warnings = ffi.new("char[16384]")
    with _loading:
        result: int = load(code, len(code), pid_namespace(), *arguments, warnings, len(warnings))
    if result < 0:
        log.debug("libbpf did not load %s: %r", program, ffi.string(warnings))
        raise explain(-result)
    return result


@contextmanager
def _closing(descriptors: list[int]) -> Iterator[list[int]]:
    try:
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@contextmanager
def attached(
    program: Program, ring: Any = ffi.NULL, maps: Sequence[str] = ()
) -> Iterator[list[int]]:
    """Attach a program, and yield the descriptors of its links and then of ``maps``."""
    links = ffi.new("int[16]")
    names = [*(ffi.new("char[]", name.encode()) for name in maps), ffi.NULL]
    count = _load(program, lib.dp_bpf_attach, ring, names, links, len(links))
    with _closing(list(links[0:count])) as descriptors:
        yield descriptors


@contextmanager
def loaded(program: Program, names: Sequence[str]) -> Iterator[dict[str, int]]:
    """Load the named functions without attaching them. Yields those and the named maps."""
    found = ffi.new("int[]", len(names))
    texts = [ffi.new("char[]", name.encode()) for name in names]
    _load(program, lib.dp_bpf_load, texts, found, len(names))
    with _closing(list(found)) as descriptors:
        yield dict(zip(names, descriptors, strict=True))


@contextmanager
def linked(descriptor: int) -> Iterator[None]:
    """Attach a loaded function to its tracepoint, or raise ``OSError``."""
    if (link := lib.dp_bpf_link(descriptor)) < 0:
        raise OSError(-link, os.strerror(-link))
    with _closing([link]):
        yield
