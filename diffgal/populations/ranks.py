"""The distribution of rank among progenitors or descendants, by true or by observed mass."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import beyond
from diffgal.errors import InputError, keyword, known_name
from diffgal.links import Link
from diffgal.links.distribution import RankDistribution, Transition
from diffgal.links.shuffle import Profile, Shuffle, at_both_ends, before_scatter, nonzero_width, profile
from diffgal.links.table import tabulate_ranks
from diffgal.mass_functions import KINDS, Kernel, MassFunction
from diffgal.model import Resolved
from diffgal.numerics.arrays import finite, is_traced, nan_unless
from diffgal.numerics.compilation import Record, compiled
from diffgal.numerics.redshifts import confine_redshift


class RankedGalaxies(Record):
    """A mass function, a link, and the random error of measured masses (None if they have none)."""

    gsmf: MassFunction
    link: Link
    error: Kernel | None

    @classmethod
    def of(cls, found: Resolved, mass: str | None) -> "RankedGalaxies":
        """By this kind of mass; by default observed, unless a function of true masses was given."""
        kind = known_name(mass or ("true" if found.kind == "true" else "observed"), KINDS, "kind of mass")
        if kind == "intrinsic":
            raise InputError(
                "a population's masses are true or observed; dg.type_tracks gives the band of intrinsic ones"
            )
        model = found.model
        if (
            kind == "true"
            and found.replaced.get("sigma_ran") == "sigma_ran"
            and model.given.kind != "observed"
        ):
            raise InputError(
                f"{keyword('sigma_ran')} is for observed masses, and these are true ones; "
                f"give {keyword('mass', 'observed')}"
            )
        width = model.scatter.sigma_ran
        exact = kind == "true" or (eqx.is_array(width) and not is_traced(width) and np.all(width == 0))
        return cls(model.mass_function(kind), found.link, None if exact else model.scatter.kernel)

    @property
    def last_redshift(self) -> float:
        return self.link.last_redshift

    @property
    def rank_range(self) -> tuple[float, float]:
        return self.link.rank_range

    def tabulate(self, log_mstar0: Array, z: Array, z0: Array, *, every_z: bool = False) -> tuple[Any, ...]:
        """The arguments of `Ranks`, for ranks by this function's kind of mass at both ends."""
        return tabulate_ranks(self, self.gsmf.log_n(log_mstar0, z0), z, z0, every_z=every_z)

    def transition(self, z: Array, z0: Array) -> Transition:
        """The link's, between measured ranks if the masses have errors."""
        true, error = self.link.transition(z, z0), self.error
        if error is None:
            return true
        widths, widths0 = at_both_ends(lambda z: rank_widths(profile(self.gsmf, z), [error], z), z, z0)
        return Transition(
            _MeasuredStep(true.step, self.rank_range), (true.state, widths), (true.state0, widths0)
        )

    def start_flags(self, log_mstar0: Array, log_n0: Array, z: Array, z0: Array) -> Array:
        """Where the galaxies at z0, or the link, are outside a calibrated range, as bits of `Flag`."""
        return self.gsmf.flags(log_mstar0, z0, log_n0) | self.link.spread_flags(log_n0, z, z0)


@compiled
def rank_widths(stars: Profile, kernels: list[Kernel], z: Array) -> Array:
    """The rms change of rank on `RANKS`, dex, under the scatters that this function already holds."""
    z = confine_redshift(z)[0]
    variance = sum(kernel.variance(z[:, None], stars.log_m) for kernel in kernels)
    return nonzero_width(variance * before_scatter(stars, kernels, z) ** 2)


class _MeasuredStep(Record):
    """From measured to true rank at z0, along the link, and back to measured rank at z."""

    step: Any
    rank_range: tuple[float, float] = eqx.field(static=True)

    def __call__(self, log_n0: Array, z: Array, z0: Array, end: Any, start: Any) -> RankDistribution:
        def mismeasure(log_n: Array, width: Array) -> RankDistribution:
            return RankDistribution.of(log_n, Shuffle(finite(log_n)[0], width, jnp.zeros(())).forward)

        true0 = mismeasure(nan_unless(~beyond(log_n0, self.rank_range), log_n0), start[1])
        z, z0, (state, widths), state0 = jax.tree.map(lambda leaf: leaf[:, None], (z, z0, end, start[0]))
        true = true0.then(lambda log_n: self.step(log_n, z, z0, state, state0))
        return true.then(lambda log_n: mismeasure(log_n, widths))
