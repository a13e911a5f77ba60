"""Where a launch's programs and its user's folders are. ``inspect`` and ``layout`` block."""

from collections.abc import Iterable
from contextlib import suppress

from dipecs_collector.apps import identity
from dipecs_collector.files.path_filter import PathFilter
from dipecs_collector.files.user_dirs import Account
from dipecs_collector.linux import procfs
from dipecs_spec.profiles import AppLayout


class LayoutFinder:
    def __init__(self, uid: int) -> None:
        self._uid = uid
        self._executables: set[str] = set()
        self._scripts: set[str] = set()
        self._env: dict[str, str] | None = None

    def inspect(self, pid: int) -> None:
        """Note what the launch's first process runs. Call it again after an exec."""
        with suppress(OSError):
            executable = procfs.executable(pid)
            self._executables.add(executable)
            self._env = procfs.folder_variables(pid) or self._env
            program = identity.detailed_program(f"/proc/{pid}", executable, "", self._uid)
            # The last key is the real path of a script or an AppImage, or else a module's name.
            self._scripts.update(
                key for key in program.keys[-1:] if key.startswith("/") and key != executable
            )

    def layout(self, places: PathFilter, helpers: Iterable[str] = ()) -> AppLayout:
        accounts = Account(self._uid, places, {}), Account(self._uid, places, self._env)

        def names(paths: Iterable[str]) -> tuple[str, ...]:
            """fanotify and ``/proc`` may name one file through different mounts."""
            real = set(filter(None, map(places.resolve, set(paths))))
            return tuple(sorted(real | set(map(places.usual_name, real))))

        return AppLayout(
            executables=names(self._executables),
            scripts=names(self._scripts),
            helpers=names(helpers),
            homes=names(account.home for account in accounts),
            base_folders=names(each for account in accounts for each in account.base_folders),
            user_folders=names(each for account in accounts for each in account.user_folders()),
            documents=accounts[-1].documents(),
        )
