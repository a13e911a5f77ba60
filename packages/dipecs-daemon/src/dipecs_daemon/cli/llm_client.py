"""Builds the language model's client from the config, for the commands that use one."""

from dipecs_agent.llm import LlmClient, LlmSetupError
from dipecs_daemon.config.schema import Config
from dipecs_daemon.errors import BadInput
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
