"""Patches to two libraries that save the servers CPU time and change no answer."""

from functools import lru_cache

import pecan.util
from sqlalchemy.orm import RelationshipProperty
from sqlalchemy.orm.strategies import SelectInLoader


def apply() -> None:
    """Must run before a server's code is imported."""
    # Pecan inspects a handler's signature several times for each request.
    pecan.util._getargspec = lru_cache(maxsize=4096)(pecan.util._getargspec)
    # Both strategies load the same rows eagerly, but "subquery" builds a new statement each time.
    strategies = RelationshipProperty._all_strategies[RelationshipProperty]
    strategies[(("lazy", "subquery"),)] = SelectInLoader
