"""Puts into words the features that lifted an app above the other candidates."""

from collections.abc import Sequence

from dipecs_agent.model.features import FEATURES, Candidates
from dipecs_agent.model.usage_counts import UsageCounts

MAX_REASONS = 3
#: In log odds: a reason makes its app about a tenth likelier, or more.
_LEAST_LIFT = 0.1
_COLUMNS = {name: index for index, name in enumerate(FEATURES)}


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
