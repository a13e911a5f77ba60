import json

from click.testing import CliRunner

from dipecs_daemon.cli import main

ROUTINE = "time,app\n" + "".join(f"{60 * step},{app}\n" for step, app in enumerate("abcd" * 10))


def run(*arguments):
    return CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)


def test_results_go_to_stdout_and_progress_and_bad_rows_to_stderr(tmp_path):
    (tmp_path / "log").write_text(ROUTINE + "never,a\n")
    result = run(tmp_path / "log", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["scored"], found["invalid"]) == (0, 8, 1)
    assert found["models"]["dipecs"]["hit_at_1"] == 1
    assert "line 42" in result.stderr
    assert "100%" in result.stderr
    assert "most_recent    0.0%    100.0%  100.0%  0.333" in run(tmp_path / "log").stdout


def test_bad_input_exits_with_2_and_the_cause(tmp_path):
    (tmp_path / "short").write_text("time,app\n1,a\n")
    (tmp_path / "dates").write_text("time,app\n01/02/2024,a\n01/03/2024,b\n")
    for name, cause in [
        ("missing", "No such file"),
        (".", "Is a directory"),
        ("short", "nothing to predict"),
        ("dates", "--date-order"),
    ]:
        result = run(tmp_path / name)
        assert (result.exit_code, result.stdout) == (2, "")
        assert cause in result.stderr
    assert run(tmp_path / "dates", "--date-order", "mdy").exit_code == 0


def test_a_real_desktop_log_gives_the_reference_baselines_and_the_model_beats_them(data):
    found = json.loads(run(data / "usage/awt_desktop.tsv.gz", "--json").stdout)
    hits = {
        name: [round(100 * of[f"hit_at_{k}"], 1) for k in (1, 3, 5)]
        for name, of in found["models"].items()
    }
    ours = hits.pop("dipecs")
    assert hits == {
        "most_frequent": [26.1, 54.5, 69.1],
        "most_recent": [54.9, 81.6, 89.6],
        "markov_1": [25.7, 59.8, 76.5],
        "markov_2": [56.6, 74.0, 85.6],
    }
    assert all(hit >= target for hit, target in zip(ours, [57.9, 82.1, 90.7], strict=True))


def test_the_columns_are_printed_and_can_be_chosen(tmp_path):
    (tmp_path / "log").write_text(ROUTINE.replace("app", "Window"))
    assert "--column app=HEADING" in run(tmp_path / "log").stderr
    assert "ROLE=HEADING" in run(tmp_path / "log", "--column", "Window").stderr
    chosen = tmp_path / "log", "--column", "app=Window"
    assert run(*chosen).stdout.startswith("columns: time=time, app=Window\n")
    assert json.loads(run(*chosen, "--json").stdout)["columns"] == {"time": "time", "app": "Window"}
