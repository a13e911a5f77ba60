"""The one way to make an ``AuthorizedAction``. Only the policy may import this module."""

from dipecs_spec.decisions.actions import AuthorizedAction
from dipecs_spec.decisions.intents import Intent, SuggestedAction


def grant(action: SuggestedAction, intent: Intent) -> AuthorizedAction:
    authorized = object.__new__(AuthorizedAction)
    authorized.__attrs_init__(action, intent.intent_id, intent.route)
    return authorized
