"""The HTML report: one page, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from dipecs_daemon.control.messages import Status
from dipecs_daemon.formatting import duration, percent, size
from dipecs_daemon.status_items import Cost
from dipecs_daemon.views.app_status import obstacles
from dipecs_daemon.views.charts import Chart, Series, figure
from dipecs_daemon.views.markup import tag
from dipecs_daemon.views.overview import Past
from dipecs_daemon.views.text import OUTCOMES
from dipecs_daemon.views.why import explain, gist, when
from dipecs_spec import PayoffTotals

MIN_DAYS, MAX_DAYS = 14, 90
_BYTES = {" KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
_CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(past: Past, now_ms: int) -> str:
    status, today = past.status, date.fromtimestamp(now_ms // 1000)
    payoff = {date.fromisoformat(each.day): each.totals for each in past.history.payoff}
    costs = {date.fromisoformat(each.day): each.cost for each in past.history.cost}
    if status.cost:  # a day's row is first saved some minutes into the run
        costs.setdefault(today, status.cost)
    length = max([MIN_DAYS, *((today - day).days + 1 for day in (*payoff, *costs))])
    days = [today - timedelta(back) for back in reversed(range(min(length, MAX_DAYS)))]

    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_CONTENT_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"DiPECS report, {today}"),
        style,
    )
    body = tag(
        "body",
        tag(
            "header",
            tag("h1", "DiPECS report"),
            tag("p", f"{when(now_ms)} · version {status.version} · mode {status.mode}"),
            *(tag("p", each, class_="notice") for each in obstacles(status)),
        ),
        tag("dl", *_tiles(status, list(costs.values())), class_="tiles"),
        tag("h2", "What warming paid"),
        tag("div", *(figure(chart, days) for chart in _payoff_charts(payoff)), class_="charts"),
        tag("h2", "What the daemon cost"),
        tag("div", *(figure(chart, days) for chart in _cost_charts(costs)), class_="charts"),
        *_figures([day for day in days if day in payoff or day in costs], payoff, costs),
        tag("h2", "Decisions"),
        *_decisions(past),
    )
    root = tag("html", head, body, lang="en")
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n"


def _tiles(status: Status, costs: Sequence[Cost]) -> Iterator[Element]:
    payoff = status.payoff
    rate = "–" if payoff.hit_rate is None else percent(payoff.hit_rate)
    cpu = _cpu_pct(sum(each.cpu_ms for each in costs), sum(each.uptime_ms for each in costs))
    peak = f"of one core; {size(max(each.rss_bytes for each in costs))} at most" if costs else None
    for name, value, note in (
        ("Time saved", duration(payoff.saved_ms), "estimated, in all"),
        ("Hit rate", rate, f"{payoff.hits:,} of {payoff.hits + payoff.misses:,} warm-ups used"),
        ("Wasted reads", size(payoff.wasted_bytes), f"beside {size(payoff.used_bytes)} used"),
        ("Own cost", f"{cpu:.2f}%" if costs else "–", peak or "not measured yet"),
    ):
        yield tag("div", tag("dt", name), tag("dd", value), tag("dd", note))


def _payoff_charts(payoff: Mapping[date, PayoffTotals]) -> Iterator[Chart]:
    days = payoff.items()
    yield Chart(
        "Time saved",
        "Disk waits that launches were spared, estimated",
        [Series("saved", "gain", {day: each.saved_ms for day, each in days})],
        {" ms": 1, " s": 1000, " min": 60_000},
    )
    rates = {day: each.hit_rate * 100 for day, each in days if each.hit_rate is not None}
    yield Chart(
        "Hit rate",
        "Warm-ups that a launch used within the hour",
        [Series("used", "rate", rates)],
        {"%": 1},
        ceiling=100,
    )
    yield Chart(
        "Waste",
        "Bytes read ahead that no launch used",
        [Series("wasted", "waste", {day: each.wasted_bytes for day, each in days})],
        _BYTES,
    )
    yield Chart(
        "Warm-ups",
        "Settled each day",
        [
            Series("hits", "gain", {day: each.hits for day, each in days if each.hits}),
            Series("misses", "waste", {day: each.misses for day, each in days if each.misses}),
        ],
        {"": 1},
        ceiling=max([4, *(each.hits + each.misses for _, each in days)]),
    )


def _cost_charts(costs: Mapping[date, Cost]) -> Iterator[Chart]:
    cpu = {day: _cpu_pct(each.cpu_ms, each.uptime_ms) for day, each in costs.items()}
    yield Chart("CPU", "Share of one core while running", [Series("CPU", "cost", cpu)], {"%": 1})
    memory = Series("resident", "cost", {day: each.rss_bytes for day, each in costs.items()})
    yield Chart("Memory", "The day's highest reading of resident memory", [memory], _BYTES)


def _cpu_pct(cpu_ms: int, uptime_ms: int) -> float:
    return 100 * cpu_ms / max(1, uptime_ms)


def _figures(
    days: Sequence[date], payoff: Mapping[date, PayoffTotals], costs: Mapping[date, Cost]
) -> Iterator[Element]:
    """The charts' numbers, for those who cannot see or hover."""
    rows = []
    for day in reversed(days):
        paid, cost = payoff.get(day, PayoffTotals()), costs.get(day)
        cells = [day, duration(paid.saved_ms), paid.hits, paid.misses, size(paid.wasted_bytes)]
        cells += [duration(cost.cpu_ms), size(cost.rss_bytes)] if cost else ["–", "–"]
        rows.append(tag("tr", *(tag("td", str(cell)) for cell in cells)))
    if rows:
        names = ("Day", "Saved", "Hits", "Misses", "Wasted", "CPU", "Memory")
        header = tag("thead", tag("tr", *(tag("th", name) for name in names)))
        table = tag("table", header, tag("tbody", *rows))
        yield tag("details", tag("summary", "The figures by day"), table, class_="card")


def _decisions(past: Past) -> Iterator[Element]:
    counts = past.history.outcomes
    if not counts:
        yield tag("p", "No decision is on record yet.", class_="card empty")
        return
    rows = (
        tag(
            "tr",
            tag("td", OUTCOMES[outcome]),
            tag("td", f"{count:,}"),
            tag(
                "td", tag("div", class_="share", style=f"width:{count / max(counts.values()):.1%}")
            ),
        )
        for outcome in sorted(OUTCOMES, key=lambda outcome: -counts.get(outcome, 0))
        if (count := counts.get(outcome, 0))
    )
    yield tag("div", tag("table", tag("tbody", *rows), class_="outcomes"), class_="card")
    recent = [
        tag(
            "details",
            tag("summary", tag("time", when(record.time_ms)), " ", gist(record)),
            tag("ul", *(tag("li", sentence) for sentence in explain(record))),
        )
        for record in past.decisions
    ]
    if recent:
        yield tag("div", tag("h3", "The latest"), *recent, class_="card")
