"""Real users beside a system daemon."""

import os
import subprocess

import pytest

from dipecs_daemon.control.client import Client
from dipecs_daemon.control.protocol import ControlError
from tests.support.daemon import DIPECS, DIPECSD
from tests.support.desktop import without_desktop
from tests.support.needs import need_programs, need_root

ONE, OTHER = 61001, 61002


def call_as(uid, daemon, request):
    """The kernel notes the effective uid of whoever connects."""
    os.seteuid(uid)
    try:
        client = Client(daemon.socket)
    finally:
        os.seteuid(0)
    with client:
        return client.call(request)


def refusal(uid, daemon, request):
    with pytest.raises(ControlError) as caught:
        call_as(uid, daemon, request)
    return caught.value.code


# A /run and a process table of its own, so that neither daemon can meet the machine's.
_NAMESPACE = """
set -e
mount -t tmpfs -o mode=755 none /run
mkdir -m 777 /run/home
export HOME=/run/home XDG_RUNTIME_DIR=/run/home DBUS_SESSION_BUS_ADDRESS=unix:path=/run/home/bus
user="setpriv --reuid $USER_ID --regid $USER_ID --clear-groups
    --inh-caps +dac_read_search --ambient-caps +dac_read_search"
"""


def in_a_namespace(script, **variables):
    need_root()
    need_programs("unshare", "setpriv")
    variables |= {"USER_ID": "65534", "DIPECS": " ".join(DIPECS), "DIPECSD": " ".join(DIPECSD)}
    command = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", _NAMESPACE + script]
    env = without_desktop() | variables
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr
    return run
