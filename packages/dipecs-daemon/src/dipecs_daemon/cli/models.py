"""``dipecs models``: what the provider offers for ``llm.model``."""

import click
import trio

from dipecs_agent.llm import LlmClient, LlmError, LlmSetupError
from dipecs_daemon.cli.config import with_editor
from dipecs_daemon.cli.output import show
from dipecs_daemon.config.schema import Config
from dipecs_daemon.editing.editor import Editor
from dipecs_daemon.errors import BadInput, Failure
from dipecs_spec import LlmSettings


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
@with_editor
def models(editor: Editor, as_json: bool) -> None:
    """List the models of the provider in [llm], and mark the configured one."""
    settings = llm_settings(editor.load())
    configured, problem = settings.model, None
    try:
        names = trio.run(LlmClient(settings).list_models)
    except LlmError as error:
        names, problem = [configured], error.explained
    # Ollama lists a model with its default tag, and Gemini takes a name with its prefix.
    spellings = {configured, f"{configured}:latest", configured.removeprefix("models/")}
    lines = [name + " (configured)" * (name in spellings) for name in names]
    if spellings.isdisjoint(names):
        lines.append(f"{configured} (configured, but not in the provider's list)")
    listing = {"provider": settings.provider, "configured": configured, "models": names}
    show(as_json, listing | {"error": problem}, lines)
    if problem:
        raise Failure(f"cannot list the models: {problem}")
