import json

from prometheus_client.parser import text_string_to_metric_families

from dipecs_daemon.control import Cost
from dipecs_spec.decisions.warming import PayoffTotals
from dipecs_spec.fields import app_id
from tests.support.daemon import foreground, wait_for
from tests.support.past import HOSTILE_NAMES, StateFolder


def parsed(text):
    families = list(text_string_to_metric_families(text))
    assert all(each.documentation and each.type != "unknown" for each in families)
    samples = [sample for family in families for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples)
    return values


def test_what_is_stored_is_given_with_the_daemon_down(tmp_path):
    state = StateFolder(tmp_path)
    paid = PayoffTotals(hits=3, misses=1, used_bytes=2**53, wasted_bytes=20, saved_ms=1500)
    state.add_days({0: (paid, Cost(1, 1, 1))})
    state.add_decisions(5)
    values = parsed(state.run("metrics"))
    expected = {
        ("dipecs_up",): 0,
        ("dipecs_mode", "auto"): 1,
        ("dipecs_mode", "ask"): 0,
        ("dipecs_warm_ups_total", "hit"): 3,
        ("dipecs_warm_ups_total", "miss"): 1,
        ("dipecs_warmed_bytes_total", "used"): 2**53,
        ("dipecs_warmed_bytes_total", "wasted"): 20,
        ("dipecs_saved_seconds_total",): 1.5,
    }
    assert {key: values[key] for key in expected} == expected
    assert sum(n for key, n in values.items() if key[0] == "dipecs_decision_records") == 5
    assert ("dipecs_cpu_seconds_total",) not in values
    assert json.loads(state.run("metrics", "--json"))["metrics"][0]["name"] == "dipecs_up"


def test_a_live_daemon_gives_its_sources_and_cost_and_names_stay_labels(daemon):
    daemon.start("--dry-run")
    names = [*HOSTILE_NAMES[1:], "kate"]
    daemon.send(*map(foreground, names))
    wait_for(lambda: daemon.status().focused == "kate")
    values = parsed(daemon.cli("metrics").stdout)
    assert values["dipecs_up",] == values["dipecs_dry_run",] == 1
    assert values["dipecs_source_events_total", "events"] == len(names)
    assert values["dipecs_resident_memory_bytes",] > 2**20
    apps = {key[1] for key in values if key[0] == "dipecs_next_app_probability"}
    assert apps == set(map(app_id, names[:-1]))
