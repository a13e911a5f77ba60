"""Runs a plugin's process, and exchanges JSON lines with it."""

import contextlib
import os
import subprocess
from collections.abc import Callable

import trio

from dipecs_collector import LineSplitter
from dipecs_daemon.plugins.group_killer import GroupKiller
from dipecs_daemon.plugins.lines import Line, Ready, parse_line
from dipecs_daemon.plugins.manifest import PluginError
from dipecs_daemon.plugins.versions import Version
from dipecs_spec import FormatError, to_json

READY_SECS = 10
#: How long a plugin has to end by itself once its standard input is closed.
EXIT_SECS = 1
MAX_LINE_BYTES = 64 * 1024
#: A faster plugin blocks on its full pipe.
LINES_PER_SEC = 200
_MAX_UNSENT_LINES = 16
#: A plugin inherits only these variables, so it never sees an API key.
_INHERITED_ENV = ("PATH", "HOME", "LANG", "XDG_RUNTIME_DIR")


class Child:
    """``on_line`` gets each valid line after ready, and ``on_error`` each invalid one."""

    def __init__(
        self,
        version: Version,
        on_line: Callable[["Child", Line], None],
        on_error: Callable[[FormatError], None],
    ) -> None:
        self.version = version
        self.ended = trio.Event()
        self._on_line = on_line
        self._on_error = on_error
        self._is_ready = False
        self._answered = trio.Event()
        self._running = trio.CancelScope()
        self._outbox, self._unsent = trio.open_memory_channel[bytes](_MAX_UNSENT_LINES)

    async def start(self, nursery: trio.Nursery) -> None:
        """Returns once the plugin has reported ready. Raises ``PluginError`` if it does not."""
        try:
            await nursery.start(self._run)
        except (OSError, ValueError) as error:
            raise PluginError(f"its command cannot be run ({type(error).__name__})") from None
        with trio.move_on_after(READY_SECS):
            await self._answered.wait()
        if not self._is_ready:
            problem = "ended before it was" if self.ended.is_set() else f"took {READY_SECS} s to be"
            await self.stop()
            raise PluginError(f"it {problem} ready")

    async def stop(self) -> None:
        self._running.cancel()
        await self.ended.wait()

    def send(self, **message: object) -> bool:
        """Queue a line for the plugin. False if its queue is full."""
        try:
            self._outbox.send_nowait(to_json(message).encode() + b"\n")
        except trio.WouldBlock:
            return False
        return True

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        killer = GroupKiller()
        try:
            await self._run_process(killer, task_status)
        finally:
            killer.kill()

    async def _run_process(self, killer: GroupKiller, task_status: trio.TaskStatus[None]) -> None:
        process = await trio.lowlevel.open_process(
            self.version.manifest.command,
            cwd=self.version.folder,
            env={name: os.environ[name] for name in _INHERITED_ENV if name in os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # it could hold private text
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        try:
            killer.arm(process.pid)
            task_status.started()
            with self._running:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write, process.stdin)
                    nursery.start_soon(self._kill_group_on_exit, process, killer)
                    await self._read(process.stdout)
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                with trio.move_on_after(EXIT_SECS):
                    await process.wait()
                killer.kill()
                await process.stdout.aclose()
                with trio.move_on_after(EXIT_SECS):
                    await process.wait()
            self.ended.set()
            self._answered.set()

    async def _kill_group_on_exit(self, process: trio.Process, killer: GroupKiller) -> None:
        """Kill leftover children, which would keep the pipe open and hide the plugin's exit."""
        await process.wait()
        killer.kill()
        self._running.deadline = trio.current_time() + EXIT_SECS  # for its last lines

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            async for line in self._unsent:
                await stdin.send_all(line)

    async def _read(self, stdout: trio.abc.ReceiveStream) -> None:
        splitter = LineSplitter()
        async for chunk in stdout:
            for _, text in splitter.feed(bytes(chunk)):
                next_line = trio.current_time() + 1 / LINES_PER_SEC
                await self._handle(text)
                await trio.sleep_until(next_line)
            await trio.sleep(len(chunk) / MAX_LINE_BYTES / 10)  # for output with no lines in it

    async def _handle(self, text: bytes) -> None:
        try:
            if len(text) > MAX_LINE_BYTES:
                raise FormatError("the line is longer than 64 KiB")
            # The plugin's own schema can take any time, and a stop does not wait for it.
            line = await trio.to_thread.run_sync(
                parse_line, text, self.version, abandon_on_cancel=True, limiter=self.version.checker
            )
        except FormatError as error:
            self._on_error(error)
            return
        if isinstance(line, Ready):
            self._is_ready = True
            self._answered.set()
        elif self._is_ready:
            self._on_line(self, line)
        else:
            self._on_error(FormatError("it came before ready"))
