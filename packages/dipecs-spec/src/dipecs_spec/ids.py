"""Id generators. Each pipeline step is given one, so that a replay gives the same ids."""

import itertools
import uuid
from collections.abc import Callable
from typing import TypeAlias

IdSource: TypeAlias = Callable[[], str]


def random_id() -> str:
    return str(uuid.uuid4())


def counted_ids() -> IdSource:
    """Ids in the shape of a UUID that count from 1."""
    return map("00000000-0000-4000-8000-{:012x}".format, itertools.count(1)).__next__
