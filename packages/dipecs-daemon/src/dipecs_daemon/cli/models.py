"""``dipecs models``: what the provider offers for ``llm.model``."""

from pathlib import Path

import click
import trio

from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.errors import LlmError, LlmSetupError
from dipecs_daemon.cli.options import config_option, json_option
from dipecs_daemon.cli.output import printable, show
from dipecs_daemon.config import Config, load_config
from dipecs_daemon.errors import BadInput, Failure
from dipecs_spec.llm import LlmSettings


def llm_settings(config: Config) -> LlmSettings:
    if config.llm is None:
        raise BadInput("no language model is set: give the config an [llm] table, or use --config")
    return config.llm


def llm_client(config: Config) -> LlmClient:
    try:
        return LlmClient(llm_settings(config))
    except LlmSetupError as error:
        raise BadInput(str(error)) from None


@click.command()
@config_option
@json_option
def models(config_file: Path | None, as_json: bool) -> None:
    """List the models of the provider in [llm], and mark the configured one."""
    settings = llm_settings(load_config(config_file))
    configured, problem = settings.model, None
    try:
        names = trio.run(LlmClient(settings).list_models)
    except LlmError as error:
        names, problem = [configured], error.explained
    lines = [name + " (configured)" * (name == configured) for name in names]
    if configured not in names:
        lines.append(f"{configured} (configured, but not in the provider's list)")
    listing = {"provider": settings.provider, "configured": configured, "models": names}
    show(as_json, listing | {"error": problem}, lines)
    if problem:
        raise Failure(printable(f"cannot list the models: {problem}"))
