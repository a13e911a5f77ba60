import contextlib
import os
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
import trio

from dipecs_collector.desktop import connection as link
from dipecs_collector.desktop.focus import gnome
from dipecs_collector.desktop.focus import source as focus
from dipecs_collector.desktop.focus.gnome import app_of_unit
from dipecs_collector.desktop.focus.source import FocusSource
from dipecs_collector.processes.tracker import AppTracker
from tests.support import desktop
from tests.support.feeds import until
from tests.support.listening import KnownApps, events, listening


@pytest.fixture
def apps():
    return KnownApps()


@pytest.fixture
def x11(monkeypatch):
    with desktop.x11_desktop() as display:
        desktop.use(monkeypatch, display.env)
        yield display


@pytest.fixture
def sway(monkeypatch):
    with desktop.sway_desktop() as display:
        desktop.use(monkeypatch, display.env)
        yield display


@pytest.fixture(params=["x11", "sway"])
def display(request):
    return request.getfixturevalue(request.param)


async def moves(feed, count):
    signs = {"Foreground": "+", "Background": "-"}
    return [signs[event.transition] + event.package_name for event in await events(feed, count)]


async def test_each_change_of_app_is_one_event(display, apps, monkeypatch):
    monkeypatch.setattr(focus, "_DEBOUNCE_SECS", 600)
    editor = display.open_window("Editor", title="secret.txt")
    async with listening(FocusSource(apps)) as feed:
        await events(feed, 1)
        display.open_window("Editor")
        display.open_window("Mail")
        await events(feed, 2)
        display.activate(editor)
        assert await moves(feed, 3) == ["+editor", "+mail", "+editor"]
    assert feed.owners == [os.getuid()] * 3
    assert {event.activity_class for event in feed.events} == {None}


async def test_focus_goes_nowhere_when_the_last_window_closes(display, apps):
    async with listening(FocusSource(apps)) as feed:
        editor = display.open_window("Editor")
        await events(feed, 1)
        display.end(editor)
        assert await moves(feed, 2) == ["+editor", "-editor"]


async def test_a_display_that_vanishes_leaves_the_focus_unknown_and_may_return(display, apps):
    display.open_window("Editor")
    async with listening(FocusSource(apps)) as feed:
        await events(feed, 1)
        display.end(display.process)
        assert not (await until(lambda: feed.failure)).lasting
        assert await moves(feed, 2) == ["+editor", "-editor"]


async def test_a_hung_display_is_given_up_on(display, apps, monkeypatch):
    monkeypatch.setattr(link, "ANSWER_SECS", 0.2)
    display.process.send_signal(signal.SIGSTOP)
    try:
        async with listening(FocusSource(apps)) as feed:
            assert "does not answer" in feed.failure.reason
            assert not feed.failure.lasting
    finally:
        display.process.send_signal(signal.SIGCONT)


async def test_a_window_outside_the_scope_is_unknown(display, apps):
    apps.scope = os.getpid()
    apps.add(os.getpid(), "editor")
    display.open_window("Editor")
    async with listening(FocusSource(apps)) as feed:
        await events(feed, 1)
        display.open_window("Stranger")
        assert await moves(feed, 2) == ["+editor", "-editor"]


async def test_the_process_goes_before_the_class_and_a_panel_is_no_app(display, apps):
    panel = display.open_window("Panel")
    apps.add(panel.pid, "panel", is_desktop=True)
    title = f'"focused": true, "pid": {panel.pid}'
    apps.add(display.open_window("Navigator", title=title).pid, "browser")
    async with listening(FocusSource(apps)) as feed:
        await events(feed, 1)
        display.activate(panel)
        assert await moves(feed, 2) == ["+browser", "-browser"]


async def test_on_x11_an_app_that_hides_in_the_tray_loses_the_focus(x11, apps):
    chat = x11.open_window("Chat")
    async with listening(FocusSource(apps)) as feed:
        await events(feed, 1)
        x11.run("xdotool", "windowunmap", x11.window_of(chat))
        assert await moves(feed, 2) == ["+chat", "-chat"]


async def test_x11_never_sends_a_title(x11, apps, monkeypatch):
    received = bytearray()
    receive = trio.SocketStream.receive_some

    async def record(stream, size):
        received.extend(data := await receive(stream, size))
        return data

    monkeypatch.setattr(trio.SocketStream, "receive_some", record)
    async with listening(FocusSource(apps)) as feed:
        x11.open_window("Editor", title="secret.txt")
        await events(feed, 1)
    assert b"Editor" in received
    assert b"secret" not in received


async def test_on_wlroots_a_title_is_dropped_unread(sway, apps, monkeypatch):
    monkeypatch.delenv("SWAYSOCK")
    taken = bytearray()
    read = link.Connection.read

    async def record(connection, size):
        taken.extend(data := await read(connection, size))
        return data

    monkeypatch.setattr(link.Connection, "read", record)
    async with listening(FocusSource(apps)) as feed:
        sway.open_window("Editor", title="secret.txt")
        await events(feed, 1)
        sway.command("workspace empty")
        assert await moves(feed, 2) == ["+editor", "-editor"]
    assert b"Editor" in taken
    assert b"secret" not in taken


async def test_the_tracker_names_a_window_as_it_names_the_process(display):
    with AppTracker(scope=os.getpid()) as tracker:
        terminal = display.open_window("SomethingElse")
        async with listening(FocusSource(tracker)) as feed:
            assert await moves(feed, 1) == ["+" + tracker.find(terminal.pid).app]


async def test_sway_is_followed_even_if_its_ipc_socket_is_stale(sway, apps, monkeypatch):
    monkeypatch.setenv("SWAYSOCK", str(sway.folder / "gone"))
    sway.open_window("Editor")
    async with listening(FocusSource(apps)) as feed:
        assert await moves(feed, 1) == ["+editor"]


async def test_an_x11_session_ignores_an_earlier_sessions_wayland_display(x11, apps, monkeypatch):
    desktop.use(monkeypatch, x11.env | {"XDG_SESSION_TYPE": "x11", "WAYLAND_DISPLAY": "gone"})
    async with listening(FocusSource(apps)) as feed:
        assert feed.note == "X11"


async def test_x11_without_the_cookie_says_so(x11, apps, monkeypatch):
    monkeypatch.setenv("XAUTHORITY", os.devnull)
    async with listening(FocusSource(apps)) as feed:
        assert "XAUTHORITY" in feed.failure.reason


@pytest.mark.parametrize(
    "env", [{}, {"DISPLAY": "localhost:10.0"}, {"DISPLAY": "?"}, {"WAYLAND_DISPLAY": "wayland-0"}]
)
async def test_with_no_local_display_the_remedy_is_the_focus_command(monkeypatch, apps, env):
    desktop.use(monkeypatch, env)
    async with listening(FocusSource(apps)) as feed:
        assert feed.failure.lasting
        assert "dipecs focus APP" in feed.failure.remedy


@contextlib.asynccontextmanager
async def silent_compositor(monkeypatch):
    """Like Mutter and KWin, it offers no list of windows."""

    async def answer(listener):
        with (await listener.accept())[0] as client:
            await client.recv(24)
            await client.send(struct.pack("=III", 3, 12 << 16, 0))

    with tempfile.TemporaryDirectory() as folder, trio.socket.socket(socket.AF_UNIX) as listener:
        await listener.bind(f"{folder}/wayland")
        listener.listen()
        monkeypatch.setenv("WAYLAND_DISPLAY", f"{folder}/wayland")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer, listener)
            yield


async def test_under_wayland_an_x_display_is_not_taken_for_the_desktop(x11, apps, monkeypatch):
    async with silent_compositor(monkeypatch), listening(FocusSource(apps)) as feed:
        assert "dipecs focus APP" in feed.failure.remedy
    desktop.use(monkeypatch, x11.env | {"XDG_SESSION_TYPE": "wayland"})
    async with listening(FocusSource(apps)) as feed:
        assert "dipecs focus APP" in feed.failure.remedy


class Units:
    """A user manager's cgroups, marked as Mutter marks them."""

    def __init__(self, root):
        self.root = root
        self.focused = None

    def add(self, name):
        (self.root / name).mkdir(parents=True)
        return self.root / name

    def focus(self, unit):
        for folder, value in (self.focused, b"123456"), (unit, b"-1"):
            if folder:
                os.setxattr(folder, "user.xdg.inactive-since", value)
        self.focused = unit


@pytest.fixture
def units(monkeypatch):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK)]
    if not roots:
        pytest.skip("needs a writable cgroup v2")
    desktop.use(monkeypatch, {"XDG_CURRENT_DESKTOP": "ubuntu:GNOME"})
    root = Path(tempfile.mkdtemp(prefix="dipecs-test-", dir=roots[0]))
    monkeypatch.setattr(gnome, "user_cgroup", lambda: root)
    yield Units(root)
    for folder, _, _ in os.walk(root, topdown=False):
        Path(folder).rmdir()


async def test_gnome_is_followed_into_units_and_slices_made_later(units, apps, monkeypatch):
    editor = units.add("app.slice/app-gnome-editor-12.scope")
    units.focus(editor)
    source = FocusSource(apps)
    async with silent_compositor(monkeypatch), listening(source) as feed:
        await events(feed, 1)
        units.focus(units.add("app.slice/app-mail.slice/app-mail@3.service"))
        await events(feed, 2)
        units.focus(None)
        await events(feed, 3)
        units.focus(editor)
        await events(feed, 4)
        editor.rmdir()
        assert await moves(feed, 5) == ["+editor", "+mail", "-mail", "+editor", "-editor"]


async def test_on_gnome_a_stale_mark_does_not_hide_a_new_one(units, apps):
    stale = units.add("app.slice/app-gnome-editor-12.scope")
    Units(units.root).focus(stale)
    async with listening(FocusSource(apps)) as feed:
        units.focus(units.add("app.slice/app-gnome-mail-13.scope"))
        await events(feed, 2)
        units.focus(None)
        await events(feed, 3)
        units.focus(stale)
        assert await moves(feed, 4) == ["+editor", "+mail", "-mail", "+editor"]


async def test_on_gnome_a_unit_with_several_apps_is_unknown(units, apps):
    alone, shared = units.add("app.slice/viewer.service"), units.add("app.slice/vte-spawn-1.scope")
    with contextlib.ExitStack() as stack:
        for unit, app in (alone, "viewer"), (shared, "editor"), (shared, "player"):
            process = stack.enter_context(subprocess.Popen(["sleep", "600"]))  # noqa: ASYNC220
            stack.callback(process.kill)
            (unit / "cgroup.procs").write_text(str(process.pid))
            apps.add(process.pid, app)
        units.focus(alone)
        async with listening(FocusSource(apps)) as feed:
            units.focus(shared)
            assert await moves(feed, 2) == ["+viewer", "-viewer"]


async def test_gnome_without_a_user_manager_names_the_focus_command(monkeypatch, apps, tmp_path):
    desktop.use(monkeypatch, {"XDG_CURRENT_DESKTOP": "GNOME"})
    monkeypatch.setattr(gnome, "user_cgroup", lambda: tmp_path / "absent")
    async with listening(FocusSource(apps)) as feed:
        assert "dipecs focus APP" in feed.failure.remedy


@pytest.mark.parametrize(
    ("unit", "app"),
    [
        (r"app-gnome-firefox\x2desr-4021.scope", "firefox-esr"),
        ("app-flatpak-org.mozilla.firefox-270084972.scope", "org.mozilla.firefox"),
        ("app-com.google.Chrome-77.scope", "com.google.Chrome"),
        ("app-gimp-77.scope", "gimp"),
        ("app-gnome-org.gnome.Evince@12345.service", "org.gnome.Evince"),
        ("app-org.kde.amarok.service", "org.kde.amarok"),
        ("snap.firefox.firefox-0a1b-2c3d.scope", "firefox"),
        ("vte-spawn-0a1b-2c3d.scope", ""),
        ("org.gnome.Shell@wayland.service", ""),
    ],
)
def test_a_unit_is_named_after_its_app(unit, app):
    assert app_of_unit(unit) == app
