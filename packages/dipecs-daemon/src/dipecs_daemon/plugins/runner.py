"""Runs the plugins that the config enables, and no others."""

import contextlib
from pathlib import Path

import trio

from dipecs_core import ActionBus
from dipecs_daemon.config.live import LiveConfig
from dipecs_daemon.lifecycle.source_status import SourceTable
from dipecs_daemon.lifecycle.supervisor import Supervisor
from dipecs_daemon.pipeline.registry import Pipelines
from dipecs_daemon.plugins.bridge import Bridge
from dipecs_daemon.plugins.plugin import POLL_SECS, Plugin
from dipecs_daemon.plugins.versions import remove_abandoned
from dipecs_spec import Executor


async def run_plugins(
    config: LiveConfig,
    pipelines: Pipelines,
    bus: ActionBus,
    sources: SourceTable,
    actions: dict[str, Executor],
) -> None:
    running: dict[Path, trio.CancelScope] = {}
    await trio.to_thread.run_sync(remove_abandoned)
    async with trio.open_nursery() as nursery:
        while True:
            enabled = _enabled(config)
            for folder in running.keys() - enabled:
                running.pop(folder).cancel()
            for folder in enabled - running.keys():
                running[folder] = trio.CancelScope()
                plugin = Plugin(folder, Bridge(folder.name, pipelines), actions)
                nursery.start_soon(_keep_running, plugin, bus, sources, running[folder])
            await config.wait_for_reload()


def _enabled(config: LiveConfig) -> set[Path]:
    settings = config.current.plugins
    folder = config.file.parent / Path(settings.folder or "plugins").expanduser()
    return {folder / name for name in settings.enabled}


async def _keep_running(
    plugin: Plugin, bus: ActionBus, sources: SourceTable, scope: trio.CancelScope
) -> None:
    supervisor = Supervisor(plugin, bus)
    with scope, contextlib.ExitStack() as stack:
        stack.callback(plugin.close)
        sources.running.append(supervisor)
        stack.callback(sources.running.remove, supervisor)
        while True:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(supervisor.run)
                nursery.start_soon(plugin.bridge.send_windows, bus)
                nursery.start_soon(plugin.bridge.decide_proposals)
                # An edit may have fixed a plugin that is down, so it ends the back-off.
                await trio.sleep(POLL_SECS)
                while plugin.bridge.child or not plugin.is_edited:  # noqa: ASYNC110
                    await trio.sleep(POLL_SECS)
                nursery.cancel_scope.cancel()
