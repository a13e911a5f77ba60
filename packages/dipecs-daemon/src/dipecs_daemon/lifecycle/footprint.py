"""Keeps the daemon's resident memory and its garbage collections small."""

import contextlib
import gc
import importlib
import importlib.util
import linecache
import sys
import types
from collections.abc import Iterator

#: With these, hashlib works without OpenSSL. Builds for FIPS mode lack them.
_BUILT_IN_HASHES = ("_md5", "_sha1", "_sha3", "_blake2")


class _DeferredSsl(types.ModuleType):
    """Stands for the ``ssl`` module until one of its names is used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get("ssl") is self:
            del sys.modules["ssl"]
        return getattr(importlib.import_module("ssl"), name)


@contextlib.contextmanager
def without_openssl() -> Iterator[None]:
    """Keep the imports in this block from loading OpenSSL, which takes 4.5 MiB.

    trio imports ``ssl`` and ``hashlib``, but only a language model's client needs TLS.
    """
    blocked: dict[str, object] = {}
    if "ssl" not in sys.modules and all(map(importlib.util.find_spec, _BUILT_IN_HASHES)):
        blocked = {"ssl": _DeferredSsl("ssl"), "_hashlib": None}
    sys.modules.update(blocked)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, placeholder in blocked.items():
            if sys.modules.get(name) is placeholder:
                del sys.modules[name]


def settle_heap() -> None:
    """Free what only the imports needed, and spare later collections a walk over the rest."""
    linecache.clearcache()  # attrs keeps the source of each method that it generates
    gc.collect()
    gc.freeze()
