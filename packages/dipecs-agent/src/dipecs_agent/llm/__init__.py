"""Language models as a backend. Only making an ``LlmClient`` needs the ``llm`` extra."""
