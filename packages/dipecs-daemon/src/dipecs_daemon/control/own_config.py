"""Adds a user's own config to the request that forwards their events to the system daemon."""

import os
from pathlib import Path

import attrs

from dipecs_daemon.config.restrictions import restricted, restrictions_in
from dipecs_daemon.config.schema import Config, read_config_file
from dipecs_daemon.control.messages import FeedEvents, OwnConfig


def with_own_config(request: FeedEvents, path: Path) -> FeedEvents:
    """Attach the file's restrictions, if it exists. Raises ``BadInput`` if it is invalid."""
    restrictions = read_config_file(path, restrictions_in) if path.exists() else {}
    # Resolved here, because the daemon lacks this user's HOME and avoids some mounts.
    folders = restricted(Config(), restrictions).sources.excluded
    return attrs.evolve(
        request,
        own_config=OwnConfig(str(path.absolute()), restrictions),
        exclude_folders=tuple(os.path.realpath(folder.expanduser()) for folder in folders),
    )
