"""A state folder with a made-up past, and the commands that look at it."""

import contextlib
import datetime
import itertools
import os

import attrs
from click.testing import CliRunner

from dipecs_agent.model.next_app import NextAppModel
from dipecs_core.payoff.ledger import Ledger
from dipecs_core.stores.database import Database
from dipecs_core.stores.records import RecordStore
from dipecs_daemon.cli import main
from dipecs_daemon.clock import now_ms
from dipecs_daemon.pipeline.model_store import StoredModel
from dipecs_daemon.status_items import Cost
from dipecs_spec.decisions.warming import PayoffDay, PayoffTotals
from tools.benchmarks.made_up_decisions import APPS, decisions

#: Each would do harm to one of the outputs, were it not kept as text.
HOSTILE_NAMES = (
    "<script>document.title='run'</script>",
    '"><img src=x onerror="document.title=\'run\'">',
    "[/bold][link=x]a[red] :smile:",
    "'; DROP TABLE decisions; --",
    'a"} 1\\n\\',
    "\x1b]0;title\x07\x1b[2J\x9b31m\nb",
)


class StateFolder:
    """Commands run in this process, with no daemon."""

    def __init__(self, folder):
        self.folder = folder
        self.uid = os.geteuid()
        (folder / "config.toml").touch()

    def database(self):
        return contextlib.closing(Database(self.folder / "dipecs.db"))

    def add(self, *records):
        with self.database() as database:
            for record in records:
                RecordStore(database).add(record)

    def add_decisions(self, count, apps=APPS):
        """A minute apart, up to now."""
        made = enumerate(itertools.islice(decisions(self.uid, 0, apps), count))
        self.add(*(attrs.evolve(each, time_ms=now_ms() - n * 60_000) for n, each in made))

    def add_days(self, days):
        """``days`` maps a number of days ago to that day's ``PayoffTotals`` and ``Cost``."""
        dated = {
            str(datetime.date.today() - datetime.timedelta(back)): days[back]
            for back in sorted(days, reverse=True)
        }
        summed = [field.name for field in attrs.fields(PayoffTotals) if field.init]
        totals = {name: sum(getattr(paid, name) for paid, _ in days.values()) for name in summed}
        with self.database() as database:
            database.table("payoffs", self.uid, Ledger)["ledger"] = Ledger(
                totals=PayoffTotals(**totals),
                days=tuple(PayoffDay(day, paid) for day, (paid, _) in dated.items()),
            )
            for day, (_, cost) in dated.items():
                database.table("costs", self.uid, Cost)[day] = cost

    def add_habit(self, *apps):
        """The apps were used in this order, over and over."""
        model, start_ms = NextAppModel(), now_ms() - 3_600_000
        for number, app in enumerate(apps * 5):
            model.observe(app, start_ms + number * 30_000)
        with self.database() as database:
            stored = StoredModel(model.dumps(), now_ms())
            database.table("models", self.uid, StoredModel)["next-app"] = stored

    def run(self, subcommand, *arguments, status=0):
        """Escapes are left in the output, as they are for a terminal."""
        places = ["--state-dir", str(self.folder), "--config", str(self.folder / "config.toml")]
        result = CliRunner().invoke(
            main, [subcommand, *places, *map(str, arguments)], catch_exceptions=False, color=True
        )
        assert result.exit_code == status, result.output
        return result.output
