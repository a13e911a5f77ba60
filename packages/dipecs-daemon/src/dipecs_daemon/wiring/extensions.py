"""Runs the language model and the plugins, whose code is loaded only if the config asks for it."""

import logging
from collections.abc import Awaitable, Callable

import trio

from dipecs_core import ActionBus
from dipecs_daemon.config.live import LiveConfig
from dipecs_daemon.config.schema import Config
from dipecs_daemon.hosts.linux import Machine
from dipecs_daemon.lifecycle.source_status import SourceTable
from dipecs_daemon.pipeline.registry import Pipelines

log = logging.getLogger(__name__)


async def run_extensions(
    config: LiveConfig, pipelines: Pipelines, bus: ActionBus, sources: SourceTable, machine: Machine
) -> None:
    async def language_model() -> None:
        from dipecs_daemon.wiring.advice import run_language_model

        await run_language_model(config, pipelines, bus, machine.database, machine.records)

    async def plugins() -> None:
        from dipecs_daemon.plugins.runner import run_plugins

        await run_plugins(config, pipelines, bus, sources, machine.plugin_actions)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(_run_while_set, config, lambda each: each.llm, language_model)
        nursery.start_soon(_run_while_set, config, lambda each: bool(each.plugins.enabled), plugins)


async def _run_while_set(
    config: LiveConfig, setting: Callable[[Config], object], run: Callable[[], Awaitable[None]]
) -> None:
    """Start ``run`` anew whenever the setting changes, unless the setting is empty."""

    async def guarded() -> None:
        try:
            await run()
        except Exception:
            log.exception("%s failed, and is off until its settings change", run.__name__)

    while True:
        in_force = setting(config.current)
        async with trio.open_nursery() as nursery:
            if in_force:
                nursery.start_soon(guarded)
            while setting(config.current) == in_force:
                await config.wait_for_reload()
            nursery.cancel_scope.cancel()
