import pickle

import pytest

from dipecs_agent.evaluation import baselines
from dipecs_agent.evaluation.scoring import Accuracy, NoSwitches, calibration, evaluate


def log(apps):
    return [(app, step * 60_000) for step, app in enumerate(apps)]


def test_the_last_fifth_of_each_users_switches_is_scored_with_repeats_merged():
    result = evaluate([log("aabbccabcabcab"), log("xy" * 10 + "x")])
    assert (result.users, result.switches, result.scored) == (2, 30, 6)


def test_an_app_never_seen_before_is_a_miss():
    nothing = Accuracy(hit_at_1=0, hit_at_3=0, hit_at_5=0, mrr=0)
    assert set(evaluate([log("abababababababab" + "wxyz")]).models.values()) == {nothing}


def test_one_users_counts_do_not_help_another():
    assert evaluate([log("abcdefghijk")] * 5).models["dipecs"].hit_at_5 == 0


def test_each_baseline_knows_only_what_its_name_says():
    models = evaluate([log("abcd" * 10)]).models
    assert models["most_recent"] == Accuracy(hit_at_1=0, hit_at_3=1, hit_at_5=1, mrr=1 / 3)
    assert models["markov_1"].hit_at_1 == 1
    models = evaluate([log("axbx" * 10 + "a")]).models
    assert (models["markov_1"].hit_at_1, models["markov_2"].hit_at_1) == (0.5, 1)


def test_calibration_error_weighs_each_bin_by_its_guesses():
    found = calibration([(0.25, False)] * 3 + [(0.25, True)] + [(1.0, False)])
    assert [(each.guesses, each.observed) for each in found.bins] == [(4, 0.25), (1, 0)]
    assert found.error == pytest.approx(0.2)


def test_progress_adds_up_to_the_rows():
    done = []
    evaluate([log("aabbc"), log("x")], done.append)
    assert sum(done) == 6


def test_a_log_without_a_switch_is_refused():
    with pytest.raises(NoSwitches):
        evaluate([log("aaa"), log("b")])


def test_a_baseline_stays_bounded_among_endless_names_and_keeps_the_common_pairs(monkeypatch):
    monkeypatch.setattr(baselines, "MAX_PAIRS", 100)
    monkeypatch.setattr(baselines, "MAX_RANKED", 10)
    chain = baselines.Markov(2)
    for step in range(2000):
        for app in ("a", "b", f"once-{step}"):
            chain.observe(app, 0)
    chain.observe("a", 0)
    assert chain.rank(1) == ["b"]
    assert len(pickle.dumps(chain)) < 10_000
