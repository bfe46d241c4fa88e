"""A disk cache for results that do not depend on this package's source."""

from joblib import Memory


def _evaluate(key, compute):
    # joblib clears the cache when this function's source changes, so the work is in `compute`.
    return compute()


def open_cache(directory):
    """Return `cache(key, compute)`, which calls `compute()` once per key. None disables it."""
    return Memory(directory, verbose=0).cache(_evaluate, ignore=["compute"])
