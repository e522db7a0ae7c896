"""The result of `track`."""

import equinox as eqx
from jax import Array

from diffgal.flags import Flagged
from diffgal.numerics.arrays import finite, leading, nan_unless


class Track(eqx.Module, Flagged):
    """Median histories. Each array has the shape that `log_mstar0`, `z` and `z0` broadcast to.

    Attributes:
        log_mstar: Stellar mass at z, log10 Msun.
        log_n: Its rank, log10 n(>M) in Mpc^-3.
        log_mhalo: The median progenitor or descendant of the galaxies' median halo at z0, log10 Msun.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out.
        baryon_fraction: Ωb / Ωm.
        kind: Which stellar mass it holds: "intrinsic", "true" or "observed".
        log_mstar_lo, log_mstar_hi: For a population's median, the central 68% of its masses; otherwise None.
        survival: Likewise, the share that has not merged into a larger galaxy by z.
    """

    log_mstar: Array
    log_n: Array
    log_mhalo: Array
    flags: Array
    baryon_fraction: Array
    kind: str = eqx.field(static=True)
    log_mstar_lo: Array | None = None
    log_mstar_hi: Array | None = None
    survival: Array | None = None

    @property
    def efficiency(self) -> Array:
        """M* / (f_b M_vir): the share of the halo's baryons that is in stars."""
        log_ratio, known = finite(self.log_mstar - self.log_mhalo)
        return nan_unless(known, 10**log_ratio / leading(self.baryon_fraction, log_ratio))
