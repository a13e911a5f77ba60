"""The executors against the stand-in phone's shell, and the bridge against a stand-in app."""

import hmac
import json
import time

import pytest
import trio

from dipecs_action.android import release
from dipecs_action.android.bridge import Bridge, envelope
from dipecs_action.android.commands import ActivityManager, on_package
from dipecs_action.android.keep import Buckets
from dipecs_action.android.warm import PhoneWarmer
from dipecs_collector.android import phone_apps
from dipecs_collector.android.phone_apps import PhoneApps
from dipecs_spec.actions import Outcome
from dipecs_spec.android import Output, PhoneGone
from dipecs_spec.codec import FormatError
from dipecs_spec.evidence import BucketSet, Forwarded, Loaded, ReadThrough
from dipecs_spec.intents import ActionType, DecisionRoute
from dipecs_spec.memory import MemorySettings
from dipecs_spec.warming import WarmingSettings
from tests.support.adb_device import CHAT, MAPS, Files
from tests.support.authorize import authorized
from tests.support.feeds import until

WARM, KEEP = ActionType.PRE_WARM_PROCESS, ActionType.KEEP_ALIVE
RELEASE = ActionType.RELEASE_MEMORY


class Phone(Files):
    def __init__(self, root):
        super().__init__(root, "STANDIN1")
        self.commands, self.journal, self.used_ms = [], {}, {}
        self.is_plugged = True

    async def __call__(self, command):
        await trio.lowlevel.checkpoint()
        if not self.is_plugged:
            raise PhoneGone("unplugged")
        self.commands.append(command)
        process = self.start(command)
        text = process.communicate()[0].decode()
        return Output(process.returncode, text)

    def buckets(self, journal=None, **settings):
        journal = self.journal if journal is None else journal
        return Buckets(ActivityManager(self), journal, self.used_ms.get, MemorySettings(**settings))

    async def release(self, package=CHAT, protected=(), **parameters):
        settings = MemorySettings(protected=frozenset(protected))
        releaser = release.PhoneReleaser(ActivityManager(self), PhoneApps(self).processes, settings)
        return await on_package(releaser)(authorized(RELEASE, package, **parameters))


@pytest.fixture
def phone(tmp_path, monkeypatch):
    monkeypatch.setattr(release, "SETTLE_SECS", 0)
    return Phone(tmp_path)


async def keep(buckets, package=CHAT):
    return await on_package(buckets.keep)(authorized(KEEP, package))


async def test_warming_reads_code_apks_and_libraries_under_awkward_paths(phone):
    warm = on_package(PhoneWarmer(phone, WarmingSettings()))
    evidence = (await warm(authorized(WARM, CHAT))).evidence
    assert (type(evidence), evidence.files, evidence.requested_bytes) == (Loaded, 3, 35_700)
    phone.write("no-io", "")
    limited = await warm(authorized(WARM, CHAT, max_bytes=6000))
    assert limited.evidence == ReadThrough(files=2, skipped_files=1, requested_bytes=6000)
    assert (await warm(authorized(WARM, "org.absent"))).outcome is Outcome.FAILED


async def test_predicted_warming_does_not_repeat_itself_or_pass_the_budget(phone):
    warmer = PhoneWarmer(phone, WarmingSettings())
    predicted = DecisionRoute.LOCAL_EVALUATOR
    outcomes = [(await warmer(CHAT, authorized(WARM, CHAT, predicted))).outcome for _ in range(2)]
    assert outcomes == [Outcome.DONE, Outcome.NOTHING_TO_DO]
    warmer.settings = WarmingSettings(hourly_budget_mb=0)
    assert "budget" in (await warmer(MAPS, authorized(WARM, MAPS, predicted))).detail


@pytest.mark.parametrize(
    "name", ["a.b; true", "$(true).a", "--user", "a.b\n", "a..b", "é.a", "123"]
)
async def test_what_is_no_package_name_never_reaches_the_shell(phone, name):
    assert (await keep(phone.buckets(), name)).outcome is Outcome.FAILED
    assert phone.commands == []


@pytest.mark.parametrize("old_form", [False, True])
async def test_releasing_compacts_each_process_and_measures_it(phone, old_form):
    if old_form:
        phone.write("old-compact", "")
    effect = await phone.release()
    assert effect.outcome is Outcome.DONE
    assert (effect.evidence.processes, effect.evidence.freed_bytes) == (2, 180_000 * 1024)


async def test_what_is_in_use_protected_the_systems_or_over_the_limit_is_not_compacted(phone):
    effects = [
        await phone.release(protected=[CHAT]),
        await phone.release("com.android.phone"),
        await phone.release(max_bytes=2**20),
    ]
    phone.write("refuse-send-trim-memory", "a background trim level on a foreground process")
    effects.append(await phone.release())
    assert {effect.outcome for effect in effects} == {Outcome.NOTHING_TO_DO}
    assert not any("compact" in command for command in phone.commands)


@pytest.mark.parametrize("busy", [CHAT, f"{CHAT}:push"])
async def test_an_app_with_any_process_in_the_foreground_is_not_compacted(phone, busy):
    phone.write("ps", f"10001 60000 {CHAT}:push\n10001 200000 {CHAT}\n10001 60000 {CHAT}:a\n")
    phone.write(f"foreground-{busy}", "")
    assert "in use" in (await phone.release()).detail
    assert not any("compact" in command for command in phone.commands)


async def test_packages_are_listed_once_android_has_started(phone, monkeypatch):
    monkeypatch.setattr(phone_apps, "FRESH_SECS", 0)
    apps, booting = PhoneApps(phone), phone.write("booting", "")
    await apps.load()
    assert apps.installed == set()
    booting.unlink()
    await apps.refresh()
    assert apps.installed == {CHAT, MAPS}
    booting.touch()
    await apps.load()
    assert apps.installed == {CHAT, MAPS}


async def test_a_lease_outlasts_a_start_of_android_but_not_its_app(phone):
    buckets = phone.buckets()
    await keep(buckets)
    phone.write("refuse-get-standby-bucket", "cmd: Can't find service: activity")
    assert await buckets.undo() == 0
    phone.write("refuse-get-standby-bucket", "Cannot get standby bucket for non existent package")
    assert (await buckets.undo(), phone.journal) == (1, {})


async def test_what_the_shell_may_not_do_is_unsupported(phone):
    phone.write("refuse-compact", "Unknown command: compact")
    for command in ("send-trim-memory", "set-standby-bucket"):
        phone.write(f"refuse-{command}", "java.lang.SecurityException: Permission Denial")
    assert (await phone.release()).outcome is Outcome.UNSUPPORTED
    assert (await keep(phone.buckets())).outcome is Outcome.UNSUPPORTED
    assert phone.journal == {}


async def test_keeping_twice_is_undone_to_the_first_value(phone):
    buckets = phone.buckets()
    assert (await keep(buckets)).evidence == BucketSet(old_bucket=30, new_bucket=10, lease_secs=600)
    assert (await keep(buckets)).outcome is Outcome.NOTHING_TO_DO
    assert (phone.bucket(CHAT), await buckets.undo(), phone.bucket(CHAT)) == ("10", 1, "30")


async def test_a_bucket_that_someone_changed_or_the_user_earned_stays(phone):
    buckets = phone.buckets()
    await keep(buckets, CHAT)
    await keep(buckets, MAPS)
    phone.write(f"bucket-{CHAT}", "45\n")
    phone.used_ms[MAPS] = time.time() * 1000 + 1
    await buckets.undo()
    assert (await keep(buckets, CHAT)).outcome is Outcome.NOTHING_TO_DO
    assert (phone.bucket(CHAT), phone.bucket(MAPS), phone.journal) == ("45", "10", {})


async def test_no_bucket_changes_if_the_journal_cannot_be_written(phone):
    class Full(dict):
        def __setitem__(self, key, value):
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        await keep(phone.buckets(Full()))
    assert phone.bucket(CHAT) == "30"


async def test_an_undo_that_finds_the_phone_away_happens_when_it_is_back(phone):
    buckets = phone.buckets()
    await keep(buckets)
    phone.is_plugged = False
    assert await buckets.undo() == 0
    phone.is_plugged = True
    await buckets.end_due()
    assert (phone.bucket(CHAT), phone.journal) == ("30", {})


async def test_a_lease_expires(phone, nursery):
    buckets = phone.buckets(lease_secs=1)
    nursery.start_soon(buckets.expire)
    assert (await keep(buckets)).outcome is Outcome.DONE
    await until(lambda: not phone.journal)
    assert phone.bucket(CHAT) == "30"


def test_the_envelope_is_the_documented_one_byte_for_byte():
    action = '{"action":{"action_type":"KeepAlive","target":"work:demo","urgency":"IdleTime"}}'
    assert envelope(action, "demo-key", 1000) == (
        b'{"message_type":"execute","issued_at_ms":1000,"expires_at_ms":61000,"auth":{"hmac_sha256":'
        b'"f8cd94ce7f7bad4e3ff38db1d8348ea7343c497db65b5a38c3db1a68175a6fb1"},"action":'
        rb'"{\"action\":{\"action_type\":\"KeepAlive\",\"target\":\"work:demo\",'
        rb'\"urgency\":\"IdleTime\"}}"}'
    )


async def collector_app(nursery, reply):
    requests = []

    async def serve(stream):
        requests.append(b"".join([chunk async for chunk in stream]))
        await stream.send_all(reply)

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, serve, [listener])
    return Bridge("127.0.0.1", listener.socket.getsockname()[1], "secret-key"), requests


async def test_the_bridge_signs_its_request_and_keeps_the_key(nursery):
    bridge, requests = await collector_app(nursery, b'{"status":"ok","latency_us":7}')
    assert (await bridge(authorized(KEEP, CHAT))).evidence == Forwarded(latency_us=7)
    sent = json.loads(requests[0])
    assert json.loads(sent["action"])["action"]["target"] == "work:collector_heartbeat"
    signed = "dipecs.android.bridge.execute.v1\nissued_at_ms:{issued_at_ms}\n"
    signed += "expires_at_ms:{expires_at_ms}\naction:{n}:{action}"
    text = signed.format(n=len(sent["action"]), **sent).encode()
    assert sent["auth"]["hmac_sha256"] == hmac.new(b"secret-key", text, "sha256").hexdigest()
    assert b"secret-key" not in requests[0] + repr(bridge).encode()


@pytest.mark.parametrize(
    "reply", [b"", b"[]", b'{"status":"OK"}', b'{"status":"error","error":"/private"}', b" " * 5000]
)
async def test_any_reply_but_ok_is_a_failure(nursery, reply):
    bridge, _ = await collector_app(nursery, reply)
    effect = await bridge(authorized(RELEASE, "cache:prefetch"))
    assert effect.outcome is Outcome.FAILED
    assert "private" not in effect.detail


@pytest.mark.parametrize(
    ("kind", "target"), [(WARM, CHAT), (WARM, f"pkg:{CHAT}"), (RELEASE, CHAT), (RELEASE, "page")]
)
async def test_the_bridge_sends_nothing_that_opens_an_app_or_deletes_its_files(
    nursery, kind, target
):
    bridge, requests = await collector_app(nursery, b'{"status":"ok"}')
    assert (await bridge(authorized(kind, target))).outcome is Outcome.UNSUPPORTED
    assert requests == []


def test_the_bridge_takes_the_originals_variables():
    def read(**values):
        prefix = "DIPECS_ANDROID_ACTION_BRIDGE_"
        return Bridge.from_environment({prefix + name: text for name, text in values.items()})

    assert read(ENABLED="0", TOKEN="k") is None
    assert read(ENABLED="Yes", TOKEN="k") == Bridge("127.0.0.1", 46321, "k")
    for name, values in {"TOKEN": {}, "PORT": {"TOKEN": "k", "PORT": "70000"}}.items():
        with pytest.raises(FormatError, match=name):
            read(ENABLED="1", **values)
