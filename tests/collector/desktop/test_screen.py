import os

import pytest
from jeepney import DBusAddress, HeaderFields, message_bus, new_signal

from dipecs_collector.desktop import screen
from dipecs_collector.desktop.screen import ScreenSource
from tests.support import desktop
from tests.support.feeds import until
from tests.support.listening import events, listening

LOGIND = "org.freedesktop.login1"
MANAGER = DBusAddress("/org/freedesktop/login1", interface=f"{LOGIND}.Manager")
OURS = DBusAddress("/org/freedesktop/login1/session/_32", interface=f"{LOGIND}.Session")
THEIRS = DBusAddress("/org/freedesktop/login1/session/_33", interface=f"{LOGIND}.Session")


def logind(bus, locked=False):
    answers = {"GetSession": ("o", (OURS.object_path,)), "Get": ("v", (("b", locked),))}
    return bus.serve(LOGIND, lambda call: answers[call.header.fields[HeaderFields.member]])


def set_hint(service, session, hint, value):
    properties = session.with_interface("org.freedesktop.DBus.Properties")
    change = session.interface, {hint: ("b", value)}, []
    service.emit(properties, "PropertiesChanged", "sa{sv}as", *change)


def saver(active, desktop="freedesktop", signature="b"):
    address = DBusAddress("/ScreenSaver", interface=f"org.{desktop}.ScreenSaver")
    return new_signal(address, "ActiveChanged", signature, (active,))


async def states(feed, count):
    return [event.state for event in await events(feed, count)]


@pytest.fixture
def session(monkeypatch):
    with desktop.private_bus() as bus:
        desktop.use(monkeypatch, bus.env)
        yield bus


@pytest.fixture
def system(monkeypatch):
    with desktop.private_bus() as bus:
        desktop.use(monkeypatch, {"DBUS_SYSTEM_BUS_ADDRESS": bus.address})
        yield bus


@pytest.fixture
def both(monkeypatch, session, system):
    desktop.use(monkeypatch, session.env | {"DBUS_SYSTEM_BUS_ADDRESS": system.address})


@pytest.mark.parametrize("name", ["freedesktop", "gnome", "cinnamon", "mate", "xfce"])
async def test_a_screen_saver_locks_and_unlocks(session, name):
    async with listening(ScreenSource()) as feed:
        client = session.connect()
        client.send(saver(True, name))
        client.send(saver(False, name))
        assert await states(feed, 2) == ["KeyguardShown", "KeyguardHidden"]
    assert feed.note == "on the session bus alone"
    assert feed.owners == [os.getuid()] * 2


async def test_logind_reports_lock_idleness_and_sleep(system):
    service = logind(system)
    async with listening(ScreenSource()) as feed:
        service.emit(OURS, "Lock")
        service.emit(OURS, "Unlock")
        for hint in "LockedHint", "IdleHint":
            set_hint(service, OURS, hint, True)
            set_hint(service, OURS, hint, False)
        service.emit(MANAGER, "PrepareForSleep", "b", True)
        service.emit(MANAGER, "PrepareForSleep", "b", False)
        expected = ["KeyguardShown", "KeyguardHidden"] * 2 + ["NonInteractive", "Interactive"] * 2
        assert await states(feed, 8) == expected


async def test_a_session_that_is_already_locked_is_reported(system):
    logind(system, locked=True)
    async with listening(ScreenSource()) as feed:
        assert await states(feed, 1) == ["KeyguardShown"]


async def test_only_logind_is_believed_and_only_about_this_session(system):
    service = logind(system)
    async with listening(ScreenSource()) as feed:
        other = system.connect()
        [names] = other.send_and_get_reply(message_bus.ListNames()).body
        for name in [None, *(name for name in names if name.startswith(":"))]:
            signal = new_signal(OURS, "Lock")
            if name:
                signal.header.fields[HeaderFields.destination] = name
            other.send(signal)
        other.send_and_get_reply(message_bus.GetId())
        service.emit(THEIRS, "Lock")
        set_hint(service, THEIRS, "LockedHint", True)
        service.emit(MANAGER, "PrepareForSleep", "b", True)
        assert await states(feed, 1) == ["NonInteractive"]


async def test_one_lock_reported_on_both_buses_is_one_event(both, session, system, monkeypatch):
    monkeypatch.setattr(screen, "_DUPLICATE_SECS", 600)
    service = logind(system)
    async with listening(ScreenSource()) as feed:
        await until(lambda: feed.note is None)
        service.emit(OURS, "Lock")
        set_hint(service, OURS, "LockedHint", True)
        session.connect().send(saver(True))
        await until(lambda: feed.counted == 2)
        assert await states(feed, 1) == ["KeyguardShown"]
        monkeypatch.setattr(screen, "_DUPLICATE_SECS", 0)
        service.emit(OURS, "Lock")
        assert await states(feed, 2) == ["KeyguardShown"] * 2


async def test_a_malformed_signal_is_counted_and_the_next_is_heard(session):
    async with listening(ScreenSource()) as feed:
        client = session.connect()
        client.send(saver("yes", signature="s"))
        client.send(saver(False))
        assert await states(feed, 1) == ["KeyguardHidden"]
    assert feed.losses == 1


async def test_one_bus_is_rejoined_while_the_other_carries_on(both, session, system):
    async with listening(ScreenSource()) as feed:
        await until(lambda: feed.note is None)
        session.stop()
        await until(lambda: feed.note == "on the system bus alone")
        session.launch()
        await until(lambda: feed.note is None)
        session.connect().send(saver(True))
        assert await states(feed, 1) == ["KeyguardShown"]
        session.stop()
        system.stop()
        assert not (await until(lambda: feed.failure)).lasting


async def test_no_bus_at_all_is_a_lasting_lack(monkeypatch):
    desktop.use(monkeypatch)
    async with listening(ScreenSource()) as feed:
        assert feed.failure.lasting
