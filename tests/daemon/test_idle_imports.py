import sys

from tests.support.daemon import wait_for

LIST_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("imported:", *sys.modules, file=sys.stderr))
from dipecs_daemon.dipecsd import main
main()
"""


def test_an_idle_daemon_has_not_loaded_pyroute2(daemon):
    command = daemon.command
    daemon.command = lambda *flags: [sys.executable, "-c", LIST_IMPORTS, *command(*flags)[3:]]
    daemon.start()
    wait_for(lambda: daemon.status().sources["system"].events)
    assert daemon.stop() == 0
    imported = daemon.log.read_text().partition("imported:")[2].split()
    assert "dipecs_collector.system.network" in imported
    assert "pyroute2" not in imported
