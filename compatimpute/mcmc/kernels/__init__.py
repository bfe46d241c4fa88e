"""MCMC kernels. Each is called as ``kernel(state, draws, rng)`` and updates its block in place.

Parameter kernels update `draws` given the completed data; cell kernels update `state` given
`draws`. `sweep.build_sweep` orders them.
"""
