"""A state file of each released format opens whole. The fixtures, of made-up data, never change."""

import contextlib
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from dipecs_core import Catalog
from dipecs_core.payoff.ledger import Ledger, Payoff
from dipecs_core.stores import Database
from dipecs_core.stores.records import Query, RecordStore
from dipecs_core.stores.schema import FORMAT_VERSION
from dipecs_daemon.cli import main
from dipecs_daemon.pipeline.model_store import ModelStore, StoredModel
from dipecs_daemon.status_items import Cost
from dipecs_spec.host.leases import Lease
from dipecs_spec.profiles import LaunchProfile, in_order_of_use
from dipecs_spec.settings.actions import WarmingSettings


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_opens_whole(tmp_path, version):
    fixture = Path(__file__).with_name("fixtures") / f"format-{version}.db"
    path = Path(shutil.copy(fixture, tmp_path))
    with contextlib.closing(Database(path)) as database:
        assert database.read("PRAGMA user_version") == [(FORMAT_VERSION,)]
        records = RecordStore(database).find(Query())
        assert [len(record.situation.forecast) for record in records] == [8] * 6
        assert {result.is_intact for record in records for result in record.results} == {True}
        [file] = database.table("profiles", 1000, LaunchProfile).get("editor").files
        assert (file.path, file.ranges) == ("/usr/bin/editor", ((0, 4096),))
        catalog = Catalog(1000, database.table("profiles", 1000, LaunchProfile), None, None)
        assert catalog.entry_points() == {"/usr/bin/editor": "editor"}
        assert in_order_of_use(catalog.profile("editor")) == [(file, file.ranges)]
        [score] = database.table("leases", 0, Lease).get("1000:score:5:editor").change.scores
        assert (score.process.pid, score.old, score.new) == (77, 0, 44)
        model = ModelStore(database.table("models", 1000, StoredModel), 0)
        assert model.forecast(1_700_002_000_000)[0].app == "mail"
        totals = Payoff(database.table("payoffs", 1000, Ledger), WarmingSettings()).totals()
        assert (totals.hits, totals.saved_ms) == (1, 250)
        assert database.table("switches", 1000, bool).get("paused") is True
        assert database.table("costs", 0, Cost).get("2023-11-14").cpu_ms == 30


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_command_that_only_reads_writes_no_byte(tmp_path, version):
    fixture = Path(__file__).with_name("fixtures") / f"format-{version}.db"
    shutil.copy(fixture, tmp_path / "dipecs.db")
    commands = (
        *(["status"], ["why"], ["why", "editor"], ["why", "--verify"], ["predict"], ["top"]),
        *(["metrics"], ["report", "-o", "-"], ["config", "show"], ["config", "history"]),
    )
    for command in commands:
        run = CliRunner().invoke(main, [*command, "--state-dir", tmp_path], catch_exceptions=False)
        assert run.exit_code == (command == ["status"]), run.output
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [fixture.read_bytes()]
