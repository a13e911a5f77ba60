"""Measures what each warm-up cost and saved. ``Ledger`` is the state that ``Payoff`` stores."""

from dipecs_core.payoff.ledger import Ledger, Payoff

__all__ = ["Ledger", "Payoff"]
