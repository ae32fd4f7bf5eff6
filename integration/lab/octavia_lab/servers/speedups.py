"""Patches to two libraries that save the servers CPU time and change no answer."""

from functools import lru_cache

import pecan.util
from sqlalchemy.orm import RelationshipProperty
from sqlalchemy.orm.strategies import SelectInLoader


def apply() -> None:
    """Must run before a server's code is imported."""
    # Pecan inspects a handler's signature several times for each request.
    signature = lru_cache(maxsize=4096)(pecan.util._getargspec)
    pecan.util._getargspec = lambda handler: signature(getattr(handler, "__func__", handler))
    # Both strategies load the same rows eagerly, but "subquery" builds a new statement each time.
    strategies = RelationshipProperty._all_strategies[RelationshipProperty]
    strategies[(("lazy", "subquery"),)] = SelectInLoader
