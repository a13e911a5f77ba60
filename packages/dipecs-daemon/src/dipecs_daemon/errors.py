"""The two ways in which a command can fail, with their exit statuses."""

import click


class Failure(click.ClickException):
    """A check or an action failed."""

    exit_code = 1


class BadInput(click.ClickException):
    """A flag, a file or a setting is wrong."""

    exit_code = 2
