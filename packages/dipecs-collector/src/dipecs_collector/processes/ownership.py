"""Which launch a process belongs to."""

import re
from pathlib import Path

import attrs

from dipecs_collector.apps.desktop_entries import DesktopEntry
from dipecs_collector.apps.identity import Program
from dipecs_collector.apps.installed import AppIndex
from dipecs_collector.apps.roles import Role, role_of
from dipecs_collector.apps.units import Unit
from dipecs_collector.processes.launches import Launch, Launches
from dipecs_spec.host.processes import AppProcess, ProcessId, parse_stat

_APP_FOLDER = re.compile(
    r"(/opt|/usr/(local/)?(lib|lib64|share))/(?!.*-linux-|bin/|homebrew/|conda/)[^/]+/"
)


@attrs.define(eq=False, kw_only=True)
class Node:
    """A live process. ``program`` is None for one that may not be acted on."""

    id: ProcessId
    uid: int
    comm: str = attrs.field(repr=False)
    in_scope: bool
    unit: Unit = attrs.Factory(Unit)
    program: Program | None = None
    launch: Launch | None = None
    #: Whether what it starts is its launch's helper.
    owns: bool = False
    #: Whether it is DiPECS, or a plugin or tool that DiPECS started.
    is_ours: bool = False
    #: Whether a scan has seen it, so that a scan will also report its exit.
    is_scanned: bool = False

    @property
    def adopts_orphans(self) -> bool:
        return self.id.pid == 1 or role_of(self.comm) is Role.REAPER


@attrs.frozen
class Heritage:
    """What an orphan keeps from its lost parent."""

    group: int = 0
    session: int = 0
    has_executed: bool = True
    is_exiting: bool = False


def read_heritage(process_dir: str) -> Heritage:
    try:
        stat = parse_stat(Path(process_dir, "stat").read_bytes())
    except OSError:
        return Heritage()
    return Heritage(stat.group, stat.session, stat.has_executed, stat.is_exiting)


@attrs.frozen(kw_only=True)
class Family:
    """An orphan has ``heritage``, and ``elder`` is then the leader of its process group."""

    elder: Node | None
    heritage: Heritage | None
    is_first_in_unit: bool


def place(
    node: Node,
    program: Program,
    family: Family,
    apps: AppIndex,
    launches: Launches,
    began: float | None,
) -> None:
    """Give a new process, or one that has just called exec, its launch."""
    entry = apps.running(program)
    if entry is None and family.is_first_in_unit and node.unit.app:
        entry = apps.with_id(node.unit.app)
        if entry and entry.is_terminal:
            entry = None  # the terminal may be gone, and have left this behind
    app = (entry.package or entry.id) if entry else program.name
    if node.unit.is_flatpak and node.unit.app:
        app, entry = node.unit.app, apps.with_id(node.unit.app)
    role = program.role
    if role is Role.APP and entry and entry.is_terminal:
        role = Role.TERMINAL

    old = node.launch
    if old:
        launches.leave(old, node.id.pid)
    was_root = old if old and old.root == node.id.pid and old.uid == node.uid else None
    was_helper = old if old and not was_root and node.owns and old.uid == node.uid else None
    node.program, node.launch, node.owns = program, None, role in (Role.APP, Role.WRAPPER)
    if role in (Role.LAUNCHER, Role.REAPER, Role.EXEMPT):
        return

    host = _host(node, program, app, family, launches) or was_helper
    if host is None and was_root and (was_root.has_entry or was_root.app == app):
        host = was_root  # a wrapper script has become the real program
    if host and host.app != app and _stands_alone(role, program, entry):
        host = None
    if host is None and role is Role.WRAPPER:
        return
    is_desktop = role is Role.DESKTOP or (
        node.unit.is_session_service and family.is_first_in_unit and not (entry and entry.is_listed)
    )
    launch = node.launch = host or Launch(
        app=app,
        uid=node.uid,
        root=node.id.pid,
        began=began,
        has_entry=entry is not None or program.is_package or node.unit.is_flatpak,
        is_desktop=is_desktop,
    )
    node.owns &= not launch.is_desktop
    launch.members[node.id.pid] = AppProcess(
        id=node.id,
        app=launch.app,
        uid=node.uid,
        executable=program.executable,
        is_desktop=launch.is_desktop,
    )
    if launch.root == node.id.pid or launch.app == app:
        launches.mark(launch, _marks(node, program, launch.app))
    if host is None:
        launches.open(launch)


def _stands_alone(role: Role, program: Program, entry: DesktopEntry | None) -> bool:
    """Whether this is an app of its own, even when another app starts it."""
    return (
        role in (Role.TERMINAL, Role.DESKTOP)
        or program.is_package
        or bool(entry and entry.is_listed)
    )


def _host(
    node: Node, program: Program, app: str, family: Family, launches: Launches
) -> Launch | None:
    elder = family.elder
    launch = elder.launch if elder and elder.uid == node.uid else None
    if elder and launch and (elder.owns or (launch.app == app and family.heritage is None)):
        return launch
    marks = []
    if node.unit.is_flatpak:
        marks.append(node.unit.name)
    if program.is_package and program.name == app and not program.keys:
        marks.append(app)  # Android's zygote, not the app, forks each of an app's processes
    if family.heritage:
        if not family.heritage.has_executed:
            marks.append(app)
        if (folder := _app_folder(program)) and (launch := launches.marked(node.uid, folder)):
            return None if launch.app == app and family.heritage.has_executed else launch
    return next(filter(None, (launches.marked(node.uid, mark) for mark in marks)), None)


def _marks(node: Node, program: Program, app: str) -> tuple[str, ...]:
    sandbox = node.unit.name if node.unit.is_flatpak else None
    return tuple(filter(None, (app, sandbox, _app_folder(program))))


def _app_folder(program: Program) -> str | None:
    """The folder of an app that has one to itself, where its crash reporter lives too."""
    if program.is_interpreted or not _APP_FOLDER.match(program.executable or ""):
        return None
    folder = (program.executable or "").rpartition("/")[0]
    return None if folder.endswith("bin") else folder
