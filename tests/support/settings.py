"""Runs ``dipecs config`` and ``dipecs ask`` in the test's own process, on files of its own."""

import json

from click.testing import CliRunner

from dipecs_daemon.cli import main
from dipecs_daemon.config.schema import load_config


class Settings:
    """Its files are where a ``Daemon`` in the same folder has them."""

    def __init__(self, folder):
        self.file = folder / "config.toml"
        self.state = folder / "state"
        self.env = {}

    def run(self, *arguments, status=0, names_file=True, **options):
        places = ["--state-dir", self.state, *(["--config", self.file] * names_file)]
        command = list(map(str, [*arguments, *places]))
        result = CliRunner().invoke(main, command, env=self.env, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def snapshots(self):
        return [each["number"] for each in self.json("config", "history")["snapshots"]]

    @property
    def config(self):
        return load_config(self.file)
