"""The request by which a user tells the system daemon of their own config."""

import os
from pathlib import Path

import attrs

from dipecs_daemon.config.restrictions import restricted, restrictions_in
from dipecs_daemon.config.schema import Config, read_config_file
from dipecs_daemon.control.messages import FeedEvents, OwnConfig


def with_own_config(request: FeedEvents, path: Path) -> FeedEvents:
    """Raises ``BadInput`` if the file is bad. A missing one restricts nothing."""
    restrictions = read_config_file(path, restrictions_in) if path.exists() else {}
    # The daemon cannot follow a link on a mount that it does not enter, nor see this user's HOME.
    folders = restricted(Config(), restrictions).sources.excluded
    return attrs.evolve(
        request,
        own_config=OwnConfig(str(path.absolute()), restrictions),
        exclude_folders=tuple(os.path.realpath(folder.expanduser()) for folder in folders),
    )
