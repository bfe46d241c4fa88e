"""Test configuration: one thread per process, and an optional offset for every seed."""

import multiprocessing
import os

# Test workers and subprocesses would otherwise each start a thread per core, and compete.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# The workers of the multiprocessing backend then share one import of the package.
multiprocessing.set_forkserver_preload(["compatimpute"])


def pytest_configure():
    """Add TEST_SEED_OFFSET to each int seed of `default_rng`, `random_state` included.

    A statistical test must also pass under, for example, `TEST_SEED_OFFSET=1000 pytest`.
    """
    import numpy as np  # after the thread limits are set

    default_rng = np.random.default_rng
    if offset := int(os.environ.get("TEST_SEED_OFFSET", 0)):
        np.random.default_rng = lambda seed=None: default_rng(
            seed + offset if isinstance(seed, int) else seed
        )
