"""Runs the parts that stay out of memory until the config asks for them."""

import importlib
import logging
from collections.abc import Callable

import trio

from dipecs_daemon.config.schema import Config
from dipecs_daemon.runtime import Runtime

log = logging.getLogger(__name__)

#: Modules with an ``async def run(runtime)``, and the settings that each is started anew for.
_EXTENSIONS: dict[str, Callable[[Config], object]] = {
    "dipecs_daemon.wiring.advice": lambda config: config.llm,
    "dipecs_daemon.plugins.roster": lambda config: bool(config.plugins.enabled),
}


async def run_extensions(runtime: Runtime) -> None:
    async with trio.open_nursery() as nursery:
        for module, settings in _EXTENSIONS.items():
            nursery.start_soon(_follow_config, runtime, module, settings)


async def _follow_config(
    runtime: Runtime, module: str, settings: Callable[[Config], object]
) -> None:
    while True:
        in_force = settings(runtime.config)
        async with trio.open_nursery() as nursery:
            if in_force:
                nursery.start_soon(_run, runtime, module)
            while settings(runtime.config) == in_force:
                await runtime.reconfigured.wait()
            nursery.cancel_scope.cancel()


async def _run(runtime: Runtime, module: str) -> None:
    try:
        await importlib.import_module(module).run(runtime)
    except Exception:
        log.exception("%s failed, and is off until its settings change", module)
