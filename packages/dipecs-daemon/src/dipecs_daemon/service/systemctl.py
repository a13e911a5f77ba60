"""Runs systemctl for the system, for the calling user, or as a logged-in user."""

import contextlib
import enum
import pwd
import subprocess
from pathlib import Path

from dipecs_daemon.errors import Failure

#: It exists if systemd is process 1. See sd_booted(3).
BOOTED = Path("/run/systemd/system")
_RUNTIME_DIRS = Path("/run/user")
_SESSION_SECS = 60


class Scope(enum.Enum):
    SYSTEM = "--system"
    USER = "--user"
    EVERY_USER = "--global"


def systemctl(scope: Scope, *arguments: str) -> str:
    command = ["systemctl", scope.value, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Failure(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def logged_in() -> list[pwd.struct_passwd]:
    """List the users whose systemd user manager is running."""
    users = []
    for folder in sorted(_RUNTIME_DIRS.glob("[1-9]*")):
        with contextlib.suppress(KeyError, ValueError, OSError):
            if (folder / "systemd/private").exists():
                users.append(pwd.getpwuid(int(folder.name)))
    return users


def systemctl_as(user: pwd.struct_passwd, *arguments: str) -> bool:
    """Run as ``user``; True on success. Their manager is untrusted: no terminal, and a timeout."""
    with contextlib.suppress(subprocess.SubprocessError):
        subprocess.run(
            ["systemctl", Scope.USER.value, *arguments],
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            env={"XDG_RUNTIME_DIR": str(_RUNTIME_DIRS / str(user.pw_uid))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_SESSION_SECS,
            check=True,
        )
        return True
    return False
