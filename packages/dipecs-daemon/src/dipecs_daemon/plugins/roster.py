"""Runs the plugins that the config enables, and no others."""

import contextlib
from pathlib import Path

import trio

from dipecs_daemon.lifecycle.supervisor import Supervisor
from dipecs_daemon.paths import default_config
from dipecs_daemon.plugins.plugin import LOOK_SECS, Plugin
from dipecs_daemon.plugins.versions import remove_abandoned
from dipecs_daemon.runtime import Runtime


async def run(runtime: Runtime) -> None:
    running: dict[Path, trio.CancelScope] = {}
    await trio.to_thread.run_sync(remove_abandoned)
    async with trio.open_nursery() as nursery:
        while True:
            enabled = _enabled(runtime)
            for folder in running.keys() - enabled:
                running.pop(folder).cancel()
            for folder in enabled - running.keys():
                running[folder] = trio.CancelScope()
                nursery.start_soon(_keep_running, folder, runtime, running[folder])
            await runtime.reconfigured.wait()


def _enabled(runtime: Runtime) -> set[Path]:
    settings = runtime.config.plugins
    beside_config = (runtime.config_file or default_config()).parent
    folder = beside_config / Path(settings.folder or "plugins").expanduser()
    return {folder / name for name in settings.enabled}


async def _keep_running(folder: Path, runtime: Runtime, scope: trio.CancelScope) -> None:
    plugin = Plugin(folder, runtime)
    supervisor = Supervisor(plugin, runtime.bus)
    with scope, contextlib.ExitStack() as stack:
        stack.callback(plugin.close)
        runtime.sources.append(supervisor)
        stack.callback(runtime.sources.remove, supervisor)
        runtime.advisers.append(plugin.bridge.show_window)
        stack.callback(runtime.advisers.remove, plugin.bridge.show_window)
        while True:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(supervisor.run)
                nursery.start_soon(plugin.bridge.decide_proposals)
                # An edit may have mended a plugin that is down, so it ends the back-off.
                await trio.sleep(LOOK_SECS)
                while plugin.bridge.child or not plugin.is_edited:  # noqa: ASYNC110
                    await trio.sleep(LOOK_SECS)
                nursery.cancel_scope.cancel()
