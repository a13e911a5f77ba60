"""``dipecs models``, and ``replay`` and ``eval`` with a language model."""

import json
import re

import pytest
from click.testing import CliRunner

from dipecs_daemon.cli import main
from tests.support.daemon import notification
from tests.support.providers import MODEL, MODELS, Fails, fake_provider, http_ok, picks

START_MS = 1_700_000_000_000


@pytest.fixture
def server(tmp_path):
    with fake_provider(tmp_path, "gemini") as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    def run(*arguments, config=None, **keys):
        file = tmp_path / "config.toml"
        file.write_text(server.config(**keys) if config is None else config)
        arguments = [*map(str, arguments), "--config", str(file)]
        return CliRunner().invoke(main, arguments, env=server.env, catch_exceptions=False)

    return run


@pytest.fixture
def recording(tmp_path):
    def write(texts):
        """One window for each text, 20 s apart."""
        events = [
            notification("mail", text, timestamp_ms=START_MS + 20_000 * number)
            for number, text in enumerate(texts)
        ]
        file = tmp_path / "events.jsonl"
        file.write_text("".join(json.dumps({"rawEvent": event}) + "\n" for event in events))
        return file

    return write


@pytest.fixture
def usage(tmp_path):
    """Four apps in a fixed round, which the local model learns."""
    file = tmp_path / "usage.csv"
    rows = (f"u,{START_MS + 60_000 * n},{'abcd'[n % 4]}\n" for n in range(201))
    file.write_text("user,time,app\n" + "".join(rows))
    return file


def test_models_are_listed_with_the_configured_one_marked(run):
    assert run("models").stdout.splitlines() == [f"{MODEL} (configured)", *MODELS[1:]]
    assert json.loads(run("models", "--json").stdout)["models"] == MODELS
    assert "typo (configured, but not in" in run("models", model="typo").stdout


@pytest.mark.parametrize(
    ("listed", "shown"),
    [
        ([{"id": "llama3.2:latest"}], "llama3.2:latest (configured)\n"),
        (None, "llama3.2 (configured, but not in the provider's list)\n"),
    ],
)
def test_models_reads_ollamas_list_by_the_running_daemons_config(daemon, tmp_path, listed, shown):
    with fake_provider(tmp_path, "openai_compatible", tls=False, key=None) as ollama:
        ollama.script.append(http_ok(json.dumps({"object": "list", "data": listed}).encode()))
        daemon.start(config=ollama.config(model="llama3.2", daily_requests=0))
        result = CliRunner().invoke(main, ["models", "--state-dir", str(daemon.state)])
    assert (result.exit_code, result.stdout) == (0, shown)


def test_models_that_cannot_be_listed_give_the_reason_and_the_configured_one(run, server):
    server.script.append(Fails(503, "down for repairs"))
    result = run("models")
    assert (result.exit_code, result.stdout) == (1, f"{MODEL} (configured)\n")
    assert "HTTP 503" in result.stderr
    assert "down for repairs" in result.stderr
    result = run("models", api_key_env="DIPECS_UNSET")
    assert (result.exit_code, result.stdout) == (1, f"{MODEL} (configured)\n")
    assert "DIPECS_UNSET" in result.stderr


def test_a_model_s_name_cannot_drive_the_terminal(run, server):
    server.script.append(http_ok(b'{"models": [{"name": "\\u001b]0;x"}]}'))
    assert "\\x1b]0;x" in run("models").stdout


def test_without_the_table_each_command_is_bad_usage(run, recording, usage):
    llm = ("--backend", "llm")
    for command in (["models"], ["replay", recording(["hi"]), *llm], ["eval", usage, *llm]):
        result = run(*command, config="")
        assert result.exit_code == 2
        assert "[llm]" in result.stderr


def test_a_wrong_table_is_a_config_error(run):
    result = run("models", config='[llm]\nprovider = "openai_compatible"\nmodel = "m"\n')
    assert result.exit_code == 2
    assert "expected a base_url for openai_compatible at llm" in result.stderr


def test_replay_waits_for_each_answer_and_puts_it_to_the_policy(run, server, recording):
    server.script.extend([picks(("app1", "warm", 90)), picks(("app1", "warm", 5))])
    file = recording(["hello", "Your verification code is 481516", "hello"])
    *windows, last = map(
        json.loads, run("replay", file, "--backend", "llm", "--json").stdout.splitlines()
    )
    assert [window["verdicts"][-1]["reason"] for window in windows[::2]] == [
        None,
        "ConfidenceTooLow",
    ]
    assert windows[0]["decision"]["intents"][-1]["route"] == "CloudLlm"
    assert windows[0]["results"][-1]["outcome"] == "Simulated"
    assert "verification" in windows[1]["decision"]["routes"][-1]["reason"]
    assert last["summary"]["llm_asked"] == len(server.requests) == 2


def test_replay_falls_back_and_probes_on_the_recording_s_clock(run, server, recording):
    server.script.extend([Fails(500)] * 6)
    server.default = picks()
    result = run("replay", recording(["see plan.pdf"] * 12), "--backend", "llm", "--json")
    *windows, last = map(json.loads, result.stdout.splitlines())
    asked = ["sent" in window["decision"]["routes"][-1] for window in windows]
    assert "".join("x" if each else "." for each in asked) == "xxxxx.x..xxx"
    assert all(window["decision"]["intents"] for window in windows)
    assert (result.exit_code, last["summary"]["llm_failed"]) == (0, 6)
    assert "window 1: HTTP 500" in result.stderr


def test_replay_with_auto_never_asks(run, server, recording):
    arguments = ("replay", recording(["hello"] * 3), "--backend", "auto", "--json")
    assert run(*arguments).stdout == run(*arguments, config="").stdout
    assert not server.requests


def test_replay_and_eval_send_no_app_id_to_a_model_on_loopback(run, server, recording, usage):
    server.default = picks()
    usage.write_text(re.sub(r",(.)\n", r",mail-\1\n", usage.read_text()))
    run("replay", recording(["hello"]), "--backend", "llm")
    run("eval", usage, "--backend", "llm", "--sample", 2)
    assert [b"mail" in request.raw for request in server.requests] == [False] * 3


def oracle(step):
    def answer(request):
        current = "abcd".index(re.search(r"In use: (.)", request.texts[1])[1])
        return picks(("abcd"[(current + step) % 4], "warm", 90))

    return answer


@pytest.mark.parametrize(
    ("step", "ask_below", "llm", "routed"), [(1, 1, 0.9, 1), (2, 1, 0, 0.1), (2, 0, 0, 1)]
)
def test_eval_scores_both_models_on_the_same_switches(
    run, server, usage, step, ask_below, llm, routed
):
    server.script.append(Fails(500))
    server.default = oracle(step)
    keys = {"ask_below": ask_below, "send_app_ids": True}
    result = run("eval", usage, "--backend", "llm", "--sample", 10, "--json", **keys)
    result = json.loads(result.stdout)
    assert (result["sampled"], result["failed"], len(server.requests)) == (10, 1, 10)
    first = {name: hits["hit_at_1"] for name, hits in result["models"].items()}
    assert first == {"dipecs": 1, "llm": llm, "routed": routed}


def test_eval_gives_up_on_a_model_that_keeps_failing(run, server, usage):
    result = run("eval", usage, "--backend", "llm")
    assert (result.exit_code, result.stdout, len(server.requests)) == (1, "", 5)
    assert "HTTP 500" in result.stderr
