"""Errors that say nothing of what was asked for, and that pass."""

import errno

_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS})


def is_out_of_resources(code: int | None) -> bool:
    """Out of descriptors or memory. That must not be taken for "gone" or "unsupported"."""
    return code in _SHORTAGES
