import subprocess
import sys

from tests.support.daemon import wait_for

LIST_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("imported:", *sys.modules, file=sys.stderr))
from dipecs_daemon.dipecsd import main
main()
"""


def test_an_idle_daemon_has_loaded_neither_pyroute2_nor_openssl(daemon):
    command = daemon.command
    daemon.command = lambda *flags: [sys.executable, "-c", LIST_IMPORTS, *command(*flags)[3:]]
    daemon.start()
    wait_for(lambda: daemon.status().sources["system"].events)
    assert daemon.stop() == 0
    imported = daemon.log.read_text().partition("imported:")[2].split()
    assert "dipecs_collector.system.network" in imported
    assert {"pyroute2", "_ssl", "_hashlib"}.isdisjoint(imported)


def test_tls_still_works_for_whoever_asks_later():
    code = """
from dipecs_daemon.lifecycle.footprint import without_openssl
with without_openssl():
    import hashlib, trio
import ssl
assert hashlib.sha256(b"").hexdigest().startswith("e3b0c442")
assert trio._ssl._stdlib_ssl.SSLError is ssl.SSLError and ssl.create_default_context()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
