"""The executors of DiPECS: warm, keep and release."""

from dipecs_action.abilities import Ability, abilities
from dipecs_action.dispatch import ActionExecutor
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.memory.actions import MemoryActions
from dipecs_action.memory.leases import Leases
from dipecs_action.prefetch.cache_share import CacheShare
from dipecs_action.prefetch.latest_launch import LatestLaunch, Reads
from dipecs_action.prefetch.warmer import Warmer

__all__ = [
    "Ability",
    "ActionExecutor",
    "CacheShare",
    "LatestLaunch",
    "Leases",
    "MemoryActions",
    "Reads",
    "UserFiles",
    "Warmer",
    "abilities",
]
