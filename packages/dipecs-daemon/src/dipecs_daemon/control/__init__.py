"""The control socket. Programs import the client and its messages from here.

The server is not imported, so that a client loads neither trio nor any layer but the spec.
"""

from dipecs_daemon.control.client import Client as Client
from dipecs_daemon.control.messages import *  # noqa: F403 - every message is public
from dipecs_daemon.control.protocol import ControlError as ControlError
from dipecs_daemon.control.protocol import ErrorCode as ErrorCode
from dipecs_daemon.status_items import *  # noqa: F403 - the parts of a status
