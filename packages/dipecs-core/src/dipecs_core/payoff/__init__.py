"""What each warm-up cost and saved."""

from dipecs_core.payoff.ledger import Ledger, Payoff

__all__ = ["Ledger", "Payoff"]
