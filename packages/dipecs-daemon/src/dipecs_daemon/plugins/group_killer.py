"""Has the kernel kill a process group on request, or when the daemon dies."""

import fcntl
import os
import signal


class GroupKiller:
    """A pipe that nothing is written to. The daemon holds both ends.

    When one end of a pipe closes, the kernel signals the owner of the other end, if that has
    ``O_ASYNC``. Here the owner is the group and the signal is ``SIGKILL``. The kernel holds the
    group itself and not its number, so a number that has been reused is never hit.
    ``PR_SET_PDEATHSIG`` would miss the plugin's own children, and fire when the worker thread that
    spawned the plugin ends.
    """

    def __init__(self) -> None:
        self._ends = list(os.pipe())

    def arm(self, group: int) -> None:
        for end in self._ends:  # a dying process closes them in no promised order
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def kill(self) -> None:
        while self._ends:
            os.close(self._ends.pop())
