"""Picks the apps that could come next, and describes each in features and in words."""

from collections.abc import Sequence
from math import log, log1p

import attrs

from dipecs_agent.model.usage_counts import (
    DECAYS,
    USUAL_DEPTHS,
    Followers,
    UsageCounts,
    context,
    hour_of,
)

#: Each feature with its weight for a new user, in the order of a row.
FEATURES = {
    "uses_3": 0.1,
    "uses_12": 0.15,
    "uses_60": 0.1,
    "uses_600": 0.05,
    "minutes": 0.05,
    "rarity": -0.2,
    "depth": -0.15,
    "idle_time": -0.15,
    "dwell": 0.0,
    "is_previous": 0.0,
    "is_second": 0.0,
    "depth_lately": 0.1,
    "depth_from_here": 0.1,
    "after_one": 0.3,
    "after_one_share": 0.15,
    "after_one_last": 0.2,
    "near": 0.2,
    "leads_here": 0.05,
    "after_two": 0.1,
    "after_two_share": 0.25,
    "after_two_last": 0.1,
    "after_three": 0.15,
    "skip": 0.1,
    "hour": 0.15,
    "sitting": 0.3,
    "notified": 1.0,
    "other": 0.0,
    "other_lately": 0.7,
    "other_from_here": 0.3,
}
#: The time that a guess takes grows with this.
MAX_CANDIDATES = 16
_MOST_RECENT = 10
_NONE: Followers = {}
MAX_REASONS = 3
#: In log odds: a reason makes its app about a tenth likelier, or more.
_LEAST_LIFT = 0.1
_COLUMNS = {name: index for index, name in enumerate(FEATURES)}


@attrs.frozen
class Candidates:
    """The features of each candidate app, and a last row for all other apps, known or not."""

    apps: Sequence[str]
    rows: Sequence[Sequence[float]]


def describe(usage: UsageCounts, now_ms: int, *, resuming: bool) -> Candidates:
    """Pick the candidates and compute their features; if ``resuming``, for after a pause.

    Most features are the log of a ratio: how much likelier the app is in a narrow context than in
    a broader one. Each narrow estimate is smoothed towards the broader, so that an unseen context
    says nothing.
    """
    current = usage.recent[-1]
    keys = (
        *usage.sequences(),
        context("first" if resuming else "early"),
    )
    tables = [usage.contexts.get(key, _NONE) for key in keys]
    one, two, three, skip, opening = tables
    in_one, in_two, in_three, in_skip, in_opening = (sum(t.values()) for t in tables)
    near = _near(usage)
    last_one, last_two = next(reversed(one), None), next(reversed(two), None)
    notifying = usage.notifying(now_ms)[-MAX_CANDIDATES // 4 :]

    by_depth = list(reversed(usage.apps))
    by_depth.remove(current)
    names = _shortlist(usage, by_depth, (one, two, opening) if resuming else (one, two), notifying)
    depths = list(map(by_depth.index, names))

    hour = hour_of(now_ms)
    before, after = hour - 1, (hour + 1) % 24
    counts = []
    for name in names:
        app = usage.apps[name]
        age, uses, hours = usage.step - app.step, app.uses, app.hours
        fade_60, fade = DECAYS[2] ** age, DECAYS[3] ** age
        counts.append(
            (
                uses[0] * DECAYS[0] ** age,
                uses[1] * DECAYS[1] ** age,
                uses[2] * fade_60,
                uses[3] * fade,
                (hours[hour] + (hours[before] + hours[after]) / 2) * fade,
                app.minutes * fade_60,
            )
        )
    all_3, all_12, all_60, all_600, all_now, all_minutes = (
        sum(column) + 0.5 for column in zip(*counts, (0,) * 6, strict=True)
    )
    here = usage.apps[current]
    returns = _returns(usage.depths, here.depths)
    earliness = 1 if resuming else 1 / (usage.steps_in_sitting + 1)

    rows: list[Sequence[float]] = []
    for name, depth, (uses_3, uses_12, uses_60, uses_600, uses_now, minutes) in zip(
        names, depths, counts, strict=True
    ):
        app = usage.apps[name]
        share_12, share_60 = uses_12 / all_12, uses_60 / all_60
        share_600 = uses_600 / all_600 + 0.001
        base = 0.2 * share_12 + 0.3 * share_60 + 0.5 * share_600
        p1 = (one.get(name, 0) + 3 * base) / (in_one + 3)
        p2 = (two.get(name, 0) + 3 * p1) / (in_two + 3)
        onward = usage.contexts.get(context("after", name), _NONE)
        lately, from_here = returns[depth if depth < len(returns) else -1]
        rows.append(
            (
                log(uses_3 / all_3 + 0.02),
                log(share_12 + 0.01),
                log(share_60 + 0.003),
                log(share_600),
                log(minutes / all_minutes + 0.01),
                1 / (app.visits or 1),
                log1p(depth),
                log1p(abs(now_ms - app.left_ms) / 60_000) / 2,
                app.log_dwell / 2,
                depth == 0,
                depth == 1,
                lately,
                from_here,
                log(p1 / base),
                3 * p1,
                name == last_one,
                log(near.get(name, 0) + 0.01),
                log((onward.get(current, 0) + 0.5) / (sum(onward.values()) + 5)) / 2 + 1,
                log(p2 / p1),
                3 * p2,
                name == last_two,
                log((three.get(name, 0) / p2 + 2) / (in_three + 2)),
                log((skip.get(name, 0) / base + 4) / (in_skip + 4)),
                log((uses_now / share_600 + 10) / (all_now + 10)),
                log((opening.get(name, 0) / base + 3) / (in_opening + 3)) * earliness,
                log1p((app.answers + 0.6) / (app.calls + 2) / p1) if name in notifying else 0,
                0,
                0,
                0,
            )
        )
    surprise = usage.surprise + 0.01
    other = (1, log(surprise), log((here.surprises / surprise + 3) / (here.exits + 3)))
    rows.append((0,) * (len(FEATURES) - len(other)) + other)
    return Candidates(names, rows)


def _shortlist(
    usage: UsageCounts,
    by_depth: Sequence[str],
    tables: Sequence[Followers],
    notifying: Sequence[str],
) -> list[str]:
    """Choose candidates by a rough vote of recency, frequency and what has followed."""
    votes = {name: 0.5 / (depth + 2) for depth, name in enumerate(by_depth[:_MOST_RECENT])}
    for table in (usage.uses_of(usage.favourites), *tables):
        scale = 1 / (sum(table.values()) + 3)
        for name, weight in table.items():
            votes[name] = votes.get(name, 0) + weight * scale
    votes.update(dict.fromkeys(notifying, 1))
    votes.pop(usage.recent[-1], None)
    return sorted(votes, key=votes.__getitem__, reverse=True)[:MAX_CANDIDATES]


def _near(usage: UsageCounts) -> dict[str, float]:
    """Each app's share of what came within a few switches of the last three apps."""
    shares: dict[str, float] = {}
    for app, vote in zip(reversed(usage.recent), (0.5, 0.3, 0.2), strict=False):
        followers = usage.contexts.get(context("near", app), _NONE)
        scale = vote / (sum(followers.values()) + 3)
        for name, weight in followers.items():
            shares[name] = shares.get(name, 0) + weight * scale
    return shares


def _returns(overall: Sequence[float], from_here: Sequence[float]) -> list[tuple[float, float]]:
    """For each depth, how unusually often the user goes back that far: lately, and from here."""
    ratios = []
    for usual, lately, local in zip(USUAL_DEPTHS, overall, from_here, strict=True):
        share = (lately + 3 * usual) / (sum(overall) + 3)
        ratios.append((log(share / usual), log((local / share + 4) / (sum(from_here) + 4))))
    return ratios


def explain(
    usage: UsageCounts, candidates: Candidates, weights: Sequence[float], app: str
) -> tuple[str, ...]:
    """Phrase why the app is likely, strongest reason first, using only what the counts show."""
    if app not in candidates.apps:
        return ("used before",)
    rows = candidates.rows[:-1]
    row = rows[candidates.apps.index(app)]

    def lift(features: str) -> float:
        columns = [_COLUMNS[name] for name in features.split()]
        return sum(
            weights[column] * (row[column] - sum(other[column] for other in rows) / len(rows))
            for column in columns
        )

    def value(feature: str) -> float:
        return row[_COLUMNS[feature]]

    after_one, after_two = (usage.contexts.get(key, {}) for key in usage.sequences()[:2])
    one, two = after_one.get(app, 0), after_two.get(app, 0)
    repeated = usage.apps[app].visits > 2
    phrases = [
        ("has a new notification", value("notified") > 0, "notified"),
        (
            f"{'often follows' if one > 1.5 else 'has followed'} {usage.current}",
            one > 0,
            "after_one after_one_share after_one_last near",
        ),
        (
            f"often follows {', then '.join(usage.recent[-2:])}",
            min(one, two) > 1.5
            and two / sum(after_two.values()) > one / sum(after_one.values()) + 0.1,
            "after_two after_two_share after_two_last after_three skip",
        ),
        (
            "used recently",
            app in list(usage.apps)[-6:],
            "uses_3 uses_12 depth idle_time is_previous is_second depth_lately depth_from_here",
        ),
        ("used often", repeated, "uses_60 uses_600 minutes rarity"),
        ("often used at this hour", repeated and value("hour") > 0.2, "hour"),
        ("often used after a break", repeated and value("sitting") > 0.2, "sitting"),
    ]
    lifts = {phrase: lift(features) for phrase, is_true, features in phrases if is_true}
    strongest = sorted(lifts, key=lifts.__getitem__, reverse=True)[:MAX_REASONS]
    return tuple(phrase for phrase in strongest if lifts[phrase] >= _LEAST_LIFT) or ("used before",)
