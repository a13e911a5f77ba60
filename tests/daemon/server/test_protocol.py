import contextlib
import json
import os
import socket
import subprocess
import sys
import threading

import pytest
import trio
import trio.testing

from dipecs_daemon import control
from dipecs_daemon.control import (
    Client,
    ControlError,
    ErrorCode,
    GetStatus,
    Keep,
    Pause,
    Resume,
    Warm,
    messages,
)
from dipecs_daemon.control.address import short_address
from dipecs_daemon.control.protocol import MAX_DEPTH, MAX_REQUEST_BYTES
from dipecs_daemon.server import socket as server
from dipecs_spec.decisions.records import Trigger
from tests.support.daemon import oom_score, scoped_daemon, sleeper, wait_for
from tests.support.wire import Wire, envelope


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """One daemon meets all the bad input, and must log no fault."""
    with scoped_daemon(tmp_path_factory.mktemp("protocol")) as daemon:
        yield daemon.start()
        assert daemon.process.poll() is None
        assert "a request failed" not in daemon.log.read_text()


def code(reply):
    assert reply["version"] == 1
    return "ok" if reply["ok"] else reply["error"]["code"]


def nested(depth):
    """A request whose JSON is that deep."""
    return envelope() | {"extra": json.loads("[" * (depth - 1) + "]" * (depth - 1))}


BAD_LINES = {
    "not JSON": (b"status", "malformed"),
    "cut short": (b'{"version": 1, "id": "', "malformed"),
    "not UTF-8": (b'{"op": "\xff"}', "malformed"),
    "UTF-16": (json.dumps(envelope()).encode("utf-16-le"), "malformed"),
    "no object": (b"[1]", "malformed"),
    "a huge number": (b'{"version": ' + b"9" * 60_000 + b"}", "malformed"),
    "a level too deep": (nested(MAX_DEPTH + 1), "too_deep"),
    "far too deep": (b"[" * 60_000, "too_deep"),
    "a later version": (envelope() | {"version": 2}, "unsupported_version"),
    "true for 1": (envelope() | {"version": True}, "unsupported_version"),
    "no version": ({}, "unsupported_version"),
    "a number as id": (envelope() | {"id": 7}, "invalid_id"),
    "a word as id": (envelope() | {"id": "first"}, "invalid_id"),
    "a UUID and more": (envelope() | {"id": envelope()["id"] + "\n"}, "invalid_id"),
    "an unknown op": (envelope("reboot"), "unknown_op"),
    "a list as op": (envelope([]), "unknown_op"),
    "a list as args": (envelope() | {"args": []}, "invalid_args"),
    "a missing argument": (envelope("warm"), "invalid_args"),
    "a misspelt argument": (envelope("forget", ap="kate"), "invalid_args"),
    "misspelt args": (
        {"version": 1, "id": envelope()["id"], "op": "forget", "params": {"app": "kate"}},
        "invalid_args",
    ),
    "past a range": (envelope("why", limit=1001), "invalid_args"),
    "past 64 bits": (envelope("why", since_ms=2**63), "invalid_args"),
    "not a number": (json.dumps(envelope("why", limit=float("nan"))).encode(), "malformed"),
    "an unknown outcome": (envelope("why", outcomes=["fine"]), "invalid_args"),
    "a long key": (envelope("pause", idempotency_key="k" * 129), "invalid_args"),
    "an unknown approval": (envelope("approve", id="\ud800"), "not_found"),
    "an unknown app": (envelope("keep", app="\ud800\0'; --"), "denied"),
}


@pytest.mark.parametrize(("line", "expected"), BAD_LINES.values(), ids=BAD_LINES)
def test_a_bad_request_gets_its_code_and_the_connection_goes_on(live, line, expected):
    with Wire(live.socket) as wire:
        reply = wire.ask(line)
        assert (code(reply), bool(reply["error"]["message"])) == (expected, True)
        has_id = isinstance(line, dict) and expected not in ("invalid_id", "too_deep")
        assert reply["id"] == (line.get("id") if has_id else None)
        assert code(wire.ask(envelope())) == "ok"


def test_a_request_at_the_limits_is_served(live):
    with Wire(live.socket) as wire:
        assert code(wire.ask(json.dumps(envelope()).encode().ljust(MAX_REQUEST_BYTES))) == "ok"
        assert code(wire.ask(nested(MAX_DEPTH))) == "ok"
        assert code(wire.ask(envelope("why", app='\\"[' * 50))) == "ok"


def test_one_byte_more_is_refused_without_waiting_for_the_end(live):
    with Wire(live.socket) as wire:
        wire.socket.sendall(b" " * (MAX_REQUEST_BYTES + 1))
        assert code(wire.reply()) == "too_large"
    assert live.status().pid == live.process.pid


def test_requests_sent_together_are_answered_in_order(live):
    requests = [envelope() for _ in range(5)]
    with Wire(live.socket) as wire:
        wire.socket.sendall("\r\n\n".join(map(json.dumps, requests)).encode())
        wire.socket.shutdown(socket.SHUT_WR)
        assert [wire.reply()["id"] for _ in requests] == [each["id"] for each in requests]


def test_others_are_served_beside_a_slow_a_deaf_and_a_vanished_client(live):
    with Wire(live.socket) as vanished:
        vanished.send(envelope())
    with Wire(live.socket) as slow, Wire(live.socket) as deaf:
        slow.socket.sendall(b'{"version"')
        deaf.send(b"\n".join([json.dumps(envelope()).encode()] * 400))
        assert live.status().pid == live.process.pid
        assert code(slow.reply()) == "timeout"


def test_a_connection_past_the_limit_is_told_so(live):
    def served():
        with contextlib.suppress(ControlError):
            return live.status()

    with contextlib.ExitStack() as stack:
        wires = [
            stack.enter_context(Wire(live.socket)) for _ in range(server.MAX_CONNECTIONS_PER_USER)
        ]
        assert {code(wire.ask(envelope("predict"))) for wire in wires} == {"ok"}
        with pytest.raises(ControlError) as refusal:
            live.status()
        assert refusal.value.code is ErrorCode.BUSY
    wait_for(served)


def test_a_retry_gets_the_first_answer_and_acts_no_more(live, tmp_path):
    pid = live.launch(sleeper(tmp_path, "retried"))
    first = live.call(Keep(app="retried", idempotency_key="one"))
    score = oom_score(pid)
    assert live.call(Keep(app="retried", idempotency_key="one")) == first
    assert oom_score(pid) == score
    typed = [each for each in live.records(app="retried") if each.trigger is Trigger.COMMAND]
    assert typed == [first]
    with pytest.raises(ControlError) as refusal:
        live.call(Warm(app="retried", idempotency_key="one"))
    assert refusal.value.code is ErrorCode.CONFLICT


def test_retries_that_race_share_one_decision_even_if_it_is_a_denial(live):
    with Wire(live.socket) as one, Wire(live.socket) as other:
        for wire in (one, other):
            wire.send(envelope("keep", app="cksum", idempotency_key="two"))
        assert one.reply()["error"] == other.reply()["error"]
    assert len(live.records(app="cksum")) == 1


def test_a_late_retry_does_not_undo_what_came_after(live):
    live.call(Pause(idempotency_key="three"))
    live.call(Resume())
    assert live.call(Pause(idempotency_key="three")).paused
    assert not live.status().paused


def test_a_flood_is_refused_until_it_ends(live):
    with Wire(live.socket) as wire:

        def flood():
            wire.send(b"\n".join([b"{}"] * 200))
            return [code(wire.reply()) for _ in range(200)].count("rate_limited")

        wait_for(flood, 60)
        wait_for(lambda: code(wire.ask(envelope())) == "ok")


def test_observing_changes_nothing(daemon, tmp_path):
    daemon.start(config="window_secs = 0.1")
    pid = daemon.launch(sleeper(tmp_path, "watched"))
    observing = [
        kind for kind in messages.Request.by_op.values() if not issubclass(kind, messages.Actuation)
    ]

    def unchanged_by_looking():
        """The daemon's own work may fall into one try, but looking would spoil them all."""
        before = (daemon.state / "dipecs.db-wal").read_bytes(), oom_score(pid)
        for kind in observing:
            daemon.call(kind(app="watched") if kind is messages.Resolve else kind())
        return before == ((daemon.state / "dipecs.db-wal").read_bytes(), oom_score(pid))

    wait_for(lambda: daemon.records(app="watched"))
    wait_for(unchanged_by_looking)
    assert {each.trigger for each in daemon.records()} <= {Trigger.WINDOW, Trigger.RECHECK}


@contextlib.asynccontextmanager
async def serving(folder, perform):
    async with trio.open_nursery() as nursery:
        await nursery.start(server.ControlServer(perform).run, folder / "s")

        async def connect():
            with short_address(folder / "s") as address:
                return await trio.open_unix_socket(address)

        yield connect
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("sent", "secs"),
    [(b"", server.IDLE_SECS), (json.dumps(envelope()).encode() + b"\n", server.OPERATION_SECS)],
    ids=["silence", "an operation that hangs"],
)
async def test_waiting_has_an_end(tmp_path, autojump_clock, sent, secs):
    async def hang(*_):
        await trio.sleep_forever()

    async with serving(tmp_path, hang) as connect, await connect() as s:
        await s.send_all(sent)
        assert code(json.loads(await s.receive_some())) == "timeout"
        assert trio.current_time() == secs


async def test_a_line_that_drips_in_does_not_buy_more_time(tmp_path, autojump_clock):
    async with serving(tmp_path, None) as connect, await connect() as stream:
        for _ in range(server.LINE_SECS - 1):
            await stream.send_all(b" ")
            await trio.sleep(1)
        assert code(json.loads(await stream.receive_some())) == "timeout"
        assert trio.current_time() == server.LINE_SECS


async def test_many_connections_give_a_user_no_more_turns_than_one(tmp_path):
    rounds, performed_in = [0], []

    async def perform(*_):
        performed_in.append(rounds[0])

    async with serving(tmp_path, perform) as connect, contextlib.AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(await connect()) for _ in range(10)]
        await trio.testing.wait_all_tasks_blocked()
        for stream in streams:
            os.writev(stream.socket.fileno(), [json.dumps(envelope()).encode(), b"\n"])
        while len(performed_in) < len(streams):
            rounds[0] += 1
            await trio.lowlevel.checkpoint()
    assert max(map(performed_in.count, performed_in)) <= 2  # the order within a round is random


async def test_a_fault_in_an_operation_is_reported_by_its_class_alone(tmp_path):
    async def perform(*_):
        raise KeyError("private")

    async with serving(tmp_path, perform) as connect, await connect() as stream:
        await stream.send_all(json.dumps(envelope()).encode() + b"\n")
        error = json.loads(await stream.receive_some())["error"]
    assert error == {"code": "internal", "message": "internal error: KeyError"}


@pytest.mark.parametrize("reply", [b"", b"hello\n", b"[]\n", b'{"ok":true,"id":"other"}\n'])
def test_the_client_takes_a_strange_reply_for_a_broken_connection(tmp_path, reply):
    def answer():
        with listening.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(reply)

    with socket.socket(socket.AF_UNIX) as listening, short_address(tmp_path / "s") as address:
        listening.bind(address)
        listening.listen()
        thread = threading.Thread(target=answer)
        thread.start()
        with Client(tmp_path / "s") as client, pytest.raises(ConnectionError):
            client.call(GetStatus())
        thread.join()


def test_the_package_exports_every_message_and_loads_no_other_layer():
    kinds = messages.Request.by_op.values()
    assert {kind.__name__ for kind in kinds} <= set(vars(control))
    script = "import sys, dipecs_daemon.control; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"trio", "click", "rich", "dipecs_core", "dipecs_collector", "dipecs_action"}
    assert heavy.isdisjoint(loaded)
