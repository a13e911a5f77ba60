"""The ways in which asking a model can fail."""


class LlmError(Exception):
    """A failed request. The message is DiPECS's own, so it is safe to log and store.

    ``detail`` is the provider's own explanation, less the key; it is fit only for a terminal.
    ``was_sent`` is False where the request is known not to have left.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry_after_secs: float = 0,
        detail: str = "",
        was_sent: bool = True,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_secs = retry_after_secs
        self.detail = detail
        self.was_sent = was_sent

    @property
    def explained(self) -> str:
        return f"{self} (it says: {self.detail})" if self.detail else str(self)


class LlmSetupError(LlmError):
    """The ``llm`` extra or the key is missing, or the environment is unusable."""

    def __init__(self, message: str) -> None:
        super().__init__(message, was_sent=False)
