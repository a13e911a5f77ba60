"""Read and write a BPF hash map, as packed bytes."""

import errno
import os
from collections.abc import Iterator

import attrs

from dipecs_collector._native import ffi, lib

_BATCH_ENTRIES = 256


@attrs.frozen
class HashMap:
    fd: int
    key_bytes: int
    value_bytes: int

    def get(self, key: bytes) -> bytes | None:
        value = ffi.new("char[]", self.value_bytes)
        return None if lib.dp_map_get(self.fd, key, value) else ffi.buffer(value)[:]

    def set(self, key: bytes, value: bytes) -> None:
        if error := -lib.dp_map_set(self.fd, key, value):
            raise OSError(error, os.strerror(error))

    def discard(self, key: bytes) -> None:
        lib.dp_map_set(self.fd, key, ffi.NULL)

    def items(self, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Yield the entries whose key starts with ``prefix``. Programs may add more meanwhile."""
        key_bytes, value_bytes = self.key_bytes, self.value_bytes
        keys = ffi.new("char[]", _BATCH_ENTRIES * key_bytes)
        values = ffi.new("char[]", _BATCH_ENTRIES * value_bytes)
        bucket, error = ffi.new("uint32_t *"), 0
        while not error:
            count = ffi.new("uint32_t *", _BATCH_ENTRIES)
            error = -lib.dp_map_read(self.fd, bucket, keys, values, count)
            if error not in (0, errno.ENOENT):
                raise OSError(error, os.strerror(error))
            all_keys, all_values = ffi.buffer(keys), ffi.buffer(values)
            for at in range(count[0]):
                if (key := all_keys[at * key_bytes : (at + 1) * key_bytes]).startswith(prefix):
                    yield key, all_values[at * value_bytes : (at + 1) * value_bytes]
