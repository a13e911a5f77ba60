"""The folders and inodes that a launch needs besides those of the files that it reads."""

import attrs

from dipecs_action.linux.user_files import UserFiles
from dipecs_spec.profiles import MAX_PROFILE_LOOKUPS, LaunchProfile


@attrs.frozen(order=True)
class Lookup:
    """A folder that a launch lists, or a path that it probes. Neighbours sort together."""

    path: str = attrs.field(repr=False)
    is_listed: bool

    @property
    def folder(self) -> str:
        return self.path if self.is_listed else self.path.rpartition("/")[0]

    def load(self, files: UserFiles) -> None:
        (files.list_folder if self.is_listed else files.look_up)(self.path)


def lookups(profile: LaunchProfile) -> list[Lookup]:
    folders = (Lookup(path, is_listed=True) for path in profile.folders)
    probes = (Lookup(path, is_listed=False) for path in profile.probes)
    return [*folders, *probes][:MAX_PROFILE_LOOKUPS]
