"""A live daemon with a language model, which is a stand-in on loopback."""

import signal
import time

import pytest

from dipecs_spec.decisions.intents import ActionType, DecisionRoute
from dipecs_spec.decisions.records import DecisionOutcome, Trigger
from dipecs_spec.decisions.verdicts import DenialReason
from tests.support.daemon import foreground, notification, sleeper, wait_for
from tests.support.providers import HANG, KEY, Fails, Held, fake_provider, picks


@pytest.fixture
def server(tmp_path):
    with fake_provider(tmp_path, "claude") as server:
        server.default = picks()
        yield server


def start(daemon, server, more="", send_app_ids=True, **keys):
    """Scripted answers name apps by id. None leaves ``send_app_ids`` at its default."""
    if send_app_ids is not None:
        keys["send_app_ids"] = send_app_ids
    ready = daemon.log.read_text().count("will be asked") if daemon.log.exists() else 0
    config = "window_secs = 0.2\n" + server.config(ask_below=1, **keys) + more
    daemon.start(config=config, env=server.env)
    wait_for(lambda: daemon.log.read_text().count("will be asked") > ready, 60)


def decide(daemon, *events):
    """Send the events, and wait until the daemon has decided their window."""
    before = len(daemon.windows())
    daemon.send(*events)
    [fields] = events[-1].values()
    wait_for(
        lambda: any(
            event["timestamp_ms"] == fields["timestamp_ms"]
            for window in daemon.windows()[before:]
            for event in window["context"]["events"]
        )
    )


def advice(daemon, count=1):
    """The records of the model's answers, oldest first, once there are this many."""

    def records():
        found = [each for each in daemon.records() if each.trigger is Trigger.ADVICE]
        return found[::-1] if len(found) >= count else None

    return wait_for(records)


def routing(record):
    [routing] = record.decision.routes
    assert routing.route is DecisionRoute.CLOUD_LLM
    return routing


def test_an_answer_passes_the_policy_and_why_shows_what_was_sent(daemon, server, tmp_path):
    start(daemon, server, '[policy]\nignored_apps = ["blender"]\n', send_app_ids=None)
    decide(daemon, foreground("shell"))
    for name in ("painter", "blender"):
        daemon.launch(sleeper(tmp_path, name))
    decide(daemon, foreground("shell"))
    # Not a warm-up, which pressure on the host would hold back before the policy saw it.
    server.default = picks(("app1", "keep", 90), ("app2", "keep", 90))
    decide(daemon, notification("painter", "Alice is waiting"))

    record = wait_for(lambda: next((r for r in advice(daemon) if r.verdicts), None))
    reasons = {verdict.action.target: verdict.reason for verdict in record.verdicts}
    assert reasons["blender"] is DenialReason.TARGET_IGNORED
    assert "blender" not in [result.target for result in record.results]
    assert routing(record).sent in ["\n\n".join(each.texts) for each in server.requests]
    for request in server.requests:
        assert not any(word in request.raw for word in (b"painter", b"blender", b"Alice"))
    shown = daemon.cli("why").stdout
    assert all(line in shown for line in routing(record).sent.splitlines())
    assert KEY.encode() not in daemon.stored_bytes() + daemon.log.read_bytes()


def test_a_keep_that_the_model_proposes_is_carried_out_and_an_unsure_one_is_not(
    daemon, server, tmp_path
):
    start(daemon, server)
    daemon.launch(sleeper(tmp_path, "painter"))
    decide(daemon, foreground("shell"))
    for percent, reason in ((10, DenialReason.CONFIDENCE_TOO_LOW), (90, None)):
        server.default = picks(("painter", "keep", percent))
        decide(daemon, notification("mail", "hello"))
        record = wait_for(
            lambda reason=reason: next(
                (r for r in advice(daemon) if [v.reason for v in r.verdicts] == [reason]), None
            )
        )
        done = [(result.action_type, result.target) for result in record.results]
        assert done == ([] if reason else [(ActionType.KEEP_ALIVE, "painter")])


def test_local_decisions_go_on_while_the_model_hangs_and_its_late_answer_is_dropped(daemon, server):
    held = Held(picks(("mail", "warm", 90)))
    server.script.extend([held, HANG])
    start(daemon, server, timeout_secs=600)
    decide(daemon, notification("mail", "hello"))
    wait_for(lambda: server.requests)
    for app in ("one", "two", "three"):
        decide(daemon, foreground(app))
    assert len(server.requests) == 1

    held.release.set()
    [late] = advice(daemon)
    assert "too late" in routing(late).reason
    assert not late.decision.intents
    wait_for(lambda: len(server.requests) == 2)
    assert "In use: three" in server.requests[1].texts[1], "only the latest window waited"

    assert daemon.stop() == 0
    daemon.start(config="")
    assert routing(advice(daemon, 2)[1]).sent == "\n\n".join(server.requests[1].texts)


def test_a_window_that_waited_is_not_sent_once_the_user_has_gone_away(daemon, server):
    def screen(state):
        return {"ScreenState": {"timestamp_ms": time.time_ns() // 10**6, "state": state}}

    held = Held(picks(("mail", "warm", 90)))
    server.script.append(held)
    start(daemon, server, timeout_secs=600)
    decide(daemon, notification("mail", "hello"))
    wait_for(lambda: server.requests)
    decide(daemon, notification("waited", "hello"))
    decide(daemon, screen("NonInteractive"))
    held.release.set()
    assert "too late" in routing(advice(daemon)[0]).reason
    decide(daemon, screen("Interactive"))
    decide(daemon, notification("chat", "hello"))
    advice(daemon, 2)
    assert not any(b"waited (0% by habit, just" in request.raw for request in server.requests)


def test_no_later_request_tells_of_a_code_or_of_money(daemon, server):
    start(daemon, server)
    decide(daemon, notification("sms", "Your verification code is 481516. Payment of $52.10"))
    decide(daemon, notification("mail", "hello"))
    [request] = wait_for(lambda: server.requests)
    assert not any(word in request.texts[1] for word in ("Verification", "Financial", "481516"))


def test_failures_are_recorded_and_five_open_the_breaker(daemon, server):
    server.script.extend([HANG, Fails(429, KEY), picks(("/bin/rm", "warm", 99)), Fails(500, KEY)])
    server.default = Fails(529)
    start(daemon, server, timeout_secs=2)
    for count in range(1, 7):
        decide(daemon, notification("mail", "hello"))
        records = advice(daemon, count)
    assert [each.outcome for each in records[:5]] == [DecisionOutcome.BACKEND_FAILED] * 5
    assert "no answer within" in routing(records[0]).error
    assert "breaker is open" in routing(records[5]).reason
    assert len(server.requests) <= 5
    for text in (KEY, "/bin/rm"):
        assert text.encode() not in daemon.stored_bytes() + daemon.log.read_bytes()


def test_a_private_window_a_pause_and_a_spent_budget_each_send_nothing(daemon, server):
    start(daemon, server, daily_requests=1)
    decide(daemon, notification("sms", "Your verification code is 481516"))
    assert "verification or financial" in routing(advice(daemon)[0]).reason
    daemon.cli("pause", check=True)
    decide(daemon, notification("while-paused", "hello"))
    daemon.cli("resume", check=True)
    decide(daemon, notification("mail", "hello"))
    advice(daemon, 2)

    daemon.stop()
    daemon.events.write_text("")
    start(daemon, server, daily_requests=1)
    decide(daemon, notification("mail", "hello"))
    assert "daily_requests" in routing(advice(daemon, 3)[2]).reason
    [request] = server.requests
    assert request.texts[1].endswith("Candidates:\n- mail (0% by habit, just notified)")


@pytest.mark.parametrize("send_app_ids", [True, False])
def test_a_forgotten_app_leaves_what_was_sent_even_in_flight(daemon, server, send_app_ids):
    held = Held(picks())
    server.script.extend([picks(), held])
    start(daemon, server, send_app_ids=send_app_ids)
    decide(daemon, notification("secret-diary", "hello"))
    advice(daemon)
    decide(daemon, notification("secret-diary", "hello"))
    wait_for(lambda: len(server.requests) == 2)
    daemon.cli("forget", "secret-diary", check=True)
    held.release.set()
    assert "forgotten" in routing(advice(daemon, 2)[1]).reason
    assert b"secret-diary" not in daemon.stored_bytes()


def test_nothing_of_it_is_loaded_until_the_config_asks_and_it_ends_with_the_table(daemon, server):
    env = server.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    daemon.start(config="window_secs = 0.2\n", env=env)
    decide(daemon, notification("mail", "hello"))
    assert "trio" in (log := daemon.log.read_text())
    assert not any(name in log for name in ("httpx", "jsonschema", "dipecs_agent.llm"))

    daemon.config.write_text("window_secs = 0.2\n" + server.config())
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "will be asked" in daemon.log.read_text(), 60)
    assert "httpx" in daemon.log.read_text()
    server.default = HANG
    decide(daemon, notification("mail", "hello"))
    wait_for(lambda: server.requests)

    daemon.config.write_text("window_secs = 0.2\n")
    daemon.process.send_signal(signal.SIGHUP)
    assert "[llm] changed" in routing(advice(daemon)[0]).reason
    for _ in range(2):
        decide(daemon, notification("mail", "hello"))
    assert len(server.requests) == 1


def test_without_a_key_the_daemon_says_so_and_decides_locally(daemon, server):
    daemon.start(config="window_secs = 0.2\n" + server.config())
    wait_for(lambda: "the language model is off: no API key" in daemon.log.read_text(), 60)
    decide(daemon, notification("mail", "hello"))
    assert not server.requests
