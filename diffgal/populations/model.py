"""The ingredients of a population, and the distribution of rank that they give."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import beyond
from diffgal.errors import InputError
from diffgal.links import Link
from diffgal.links.distribution import RankDistribution
from diffgal.links.halo import checked_scatter
from diffgal.links.shuffle import Shuffle, as_width, before_scatter, slopes_by_rank
from diffgal.links.table import tabulate_ranks
from diffgal.mass_functions import Kernel, MassFunction
from diffgal.mass_functions.parameters import Parameter, value_at
from diffgal.model import load_gsmf
from diffgal.numerics.arrays import Numeric, as_float, finite, is_traced, nan_unless
from diffgal.numerics.tables import confine_redshift
from diffgal.scatter import RandomError, Scatter
from diffgal.tracks.medians import link_and_halos


class PopulationModel(eqx.Module):
    """A mass function, a link, and the random error of measured masses (None if they have none)."""

    gsmf: MassFunction
    link: Link
    sigma_ran: Parameter | None

    @classmethod
    def of(
        cls, gsmf: MassFunction | str | None, link: Link | None, sigma_ran: Parameter | None
    ) -> "PopulationModel":
        """Fill in the defaults, and turn an intrinsic function into an observed one."""
        link, halos = link_and_halos(link, None)
        if not isinstance(gsmf, MassFunction | str | Path | None):
            raise InputError(f"gsmf is a {type(gsmf).__name__}; give a mass function, its name or its file")
        gsmf = gsmf if isinstance(gsmf, MassFunction) else load_gsmf(gsmf or "rp25-observed", halos.cosmo)
        if gsmf.kind == "halo":
            raise InputError("a population needs a stellar mass function, not a halo one")
        if gsmf.kind == "true":
            if sigma_ran is not None:
                raise InputError(
                    "sigma_ran is for observed masses, and this mass function is of true ones; pass "
                    "gsmf=dg.convolve(gsmf, sigma_ran) too"
                )
            return cls(gsmf, link, None)
        if isinstance(sigma_ran, Kernel):
            raise InputError("a population's sigma_ran is Gaussian: give a number of dex, or a function of z")
        sigma_ran = RandomError() if sigma_ran is None else checked_scatter(sigma_ran, "sigma_ran")
        if gsmf.kind == "intrinsic":
            gsmf = Scatter(halos.sigma_shmr, sigma_ran).apply(gsmf)
        exact = not callable(sigma_ran) and not is_traced(sigma_ran) and sigma_ran == 0
        return cls(gsmf, link, None if exact else sigma_ran)

    @property
    def last_redshift(self) -> float:
        return self.link.last_redshift

    @property
    def rank_range(self) -> tuple[float, float]:
        return self.link.rank_range

    def tabulate(self, log_mstar0: Array, z: Array, z0: Array, *, every_z: bool = False) -> tuple[Any, ...]:
        """The arguments of `Ranks`, for ranks by this function's kind of mass at both ends."""
        source = self.link if self.sigma_ran is None else self
        return tabulate_ranks(source, self.gsmf.log_n(log_mstar0, z0), z, z0, every_z=every_z)

    def distribution(self, log_n0: Array, z: Array, z0: Array) -> RankDistribution:
        """From measured to true rank at z0, along the link, and back to measured rank at z."""
        redshifts = confine_redshift(z0)[0], confine_redshift(z)[0]
        widths = []
        for at, (slopes, _) in zip(redshifts, slopes_by_rank(self.gsmf, *redshifts), strict=True):
            sigma = value_at(self.sigma_ran, at)
            widths.append(as_width((sigma[..., None] * before_scatter(slopes, sigma)) ** 2))

        def mismeasure(log_n: Array, width: Array) -> RankDistribution:
            return RankDistribution.of(log_n, Shuffle(finite(log_n)[0], width, jnp.zeros(())).forward)

        true0 = mismeasure(nan_unless(~beyond(log_n0, self.rank_range), log_n0), widths[0])
        true = true0.then(lambda log_n: self.link.distribution(log_n, z[..., None], z0[..., None]))
        return true.then(lambda log_n: mismeasure(log_n, widths[1][..., None, :]))

    def extrapolated(self, log_mstar: Array, z: Array, log_mstar0: Array, log_n0: Array, z0: Array) -> Array:
        """Where the mass function, at either end, or the link is outside its calibrated range."""
        outside = self.gsmf.extrapolated(log_mstar0, z0) | self.gsmf.extrapolated(log_mstar, z)
        return outside | self.link.spread_extrapolated(log_n0, z, z0)


def broadcastable(**arguments: Numeric) -> list[Array]:
    """The arguments as arrays, unless their shapes don't fit together."""
    arrays = {name: as_float(value) for name, value in arguments.items()}
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"these shapes don't broadcast: {shapes}; for a grid, add an axis with [:, None]"
        ) from None
    return list(arrays.values())
