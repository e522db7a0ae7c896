"""The prior that galaxies do not shrink: the mass at a fixed cumulative density may not fall with time.

Surveys' mass scales disagree by more than massive galaxies grow after z = 1, so the data alone can have it
either way. Tracks inherit the growth, since progenitors rank lower than their descendants.
"""

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.mass_functions import MassFunction

_Z = np.array([0.0, 0.1, 0.3, 0.6, 1.0, 1.5, 2.2])
_STEP = 0.15
_LOG_M = np.arange(9.0, 12.8, _STEP) + _STEP / 2
_TESTED = np.array([9.0, 9.9, 10.5, 11.1, 11.55])
_ABOVE = (_LOG_M[:, None] > _TESTED) * _STEP
# In dlog n/dz. The margin is there because a massive halo's rank hardly moves near z = 0.
_TOLERANCE, _MARGIN = 0.1, 0.1


def log_growth_prior(gsmf: MassFunction) -> jax.Array:
    """Zero if n(>M) rises with time from z = 2.2 on, at 10^9 to 10^11.5 Msun, and otherwise negative."""
    log_n = jnp.log10(gsmf.density(_LOG_M, _Z[:, None]) @ _ABOVE + 1e-9)
    loss = jnp.diff(log_n, axis=0) / np.diff(_Z)[:, None]
    # A soft wall, since mergers remove some galaxies and a hard one would trip the sampler.
    return -jnp.sum(jax.nn.softplus((loss + _MARGIN) / _TOLERANCE))
