"""Each galaxy's probability of being the progenitor or descendant (Wellons & Torrey 2017, eq. 2)."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links import Link
from diffgal.links.curves import continued_cubic, hold, invert
from diffgal.links.distribution import MIDDLE, NARROWEST, SCORES, RankDistribution, probability_below
from diffgal.mass_functions import MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.mass_functions.scatter import standard_deviation
from diffgal.numerics.arrays import LN10, Numeric, as_float, confine, finite, is_traced, nan_unless, stored
from diffgal.numerics.compilation import compiled, pointwise
from diffgal.numerics.interpolation import Lattice, cubic, take
from diffgal.numerics.tables import confine_redshift, point_count
from diffgal.populations.model import PopulationModel

# Rows run from z0 to each end of the link's range, and crowd towards z0, where the distribution has a kink.
_LATER_ROWS, _EARLIER_ROWS = 32, 128
_ROWS = _LATER_ROWS + _EARLIER_ROWS
# Ranks, in widths from the median.
_DEVIATIONS = Lattice(-8.0, 8.0, 129)


class _Scores(eqx.Module):
    """The normal score of any rank at any redshift, for targets of the shape of `z0`."""

    z0: Array
    medians: Array
    widths: Array
    scores: Array
    log_n0: Array
    last_redshift: float = eqx.field(static=True)

    def reader(self, z: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A function of finite ranks at z, which gives their scores and where those are defined."""
        z, good = confine(z, 0.0, self.last_redshift, 0.0)
        later, root0 = z < self.z0, jnp.sqrt(1 + self.z0)
        span = jnp.where(later, 1, math.sqrt(1 + self.last_redshift)) - root0
        count = jnp.where(later, _LATER_ROWS, _EARLIER_ROWS).astype(jnp.int32)
        share = jnp.abs((jnp.sqrt(1 + z) - root0) / jnp.where(span == 0, 1, span))
        position = stored(standard_deviation(share) * (count - 1))
        first = jnp.clip(jax.lax.stop_gradient(position).astype(jnp.int32) - 1, 0, count - 4)
        between = position - first
        target = np.arange(self.z0.size, dtype=np.int32).reshape(self.z0.shape)
        row = target * _ROWS + jnp.where(later, 0, _LATER_ROWS).astype(jnp.int32) + first
        median, width = (
            cubic([take(values, row + step) for step in range(4)], between)
            for values in (self.medians, self.widths)
        )
        # A row with no distribution has a huge width.
        good = good & (width > 3 * NARROWEST) & (width < 10)
        width = jnp.where(good, width, 1)

        def score(log_n: Array) -> tuple[Array, Array]:
            column, t = _DEVIATIONS.stencil(hold((log_n - median) / width, -1e3, 1e3))
            corner = row * _DEVIATIONS.count + column
            around = [
                cubic(
                    [take(self.scores, corner + (step * _DEVIATIONS.count + node)) for step in range(4)],
                    between,
                )
                for node in range(4)
            ]
            return continued_cubic(around, t), good

        return score


@compiled
def _row_redshifts(z0: Array, last: Array) -> Array:
    """Shape (*z0.shape, _ROWS)."""
    z0 = finite(z0)[0][..., None]
    root0 = jnp.sqrt(1 + jnp.abs(z0))
    shares = np.concatenate([np.linspace(0, 1, count) ** 2 for count in (_LATER_ROWS, _EARLIER_ROWS)])
    step = shares * (jnp.where(np.arange(_ROWS) < _LATER_ROWS, 1, jnp.sqrt(1 + last)) - root0)
    return hold(z0 + step * (2 * root0 + step), 0.0, last)


def _tabulate(model: PopulationModel, log_n0: Array, z0: Array) -> _Scores:
    last = model.link.last_redshift
    ranks = model.ranks(log_n0[..., None], _row_redshifts(z0, last), z0[..., None])
    return _Scores(*_score_rows(ranks, z0), log_n0, last)


@compiled
def _score_rows(ranks: RankDistribution, z0: Array) -> tuple[Array, Array, Array, Array]:
    middle, widths = ranks.offsets[..., MIDDLE], ranks.width
    deviations = (ranks.offsets - middle[..., None]) / jnp.where(ranks.has_spread, widths, 1)[..., None]
    deviations = jnp.where(ranks.has_spread[..., None], deviations, SCORES.nodes)
    scores = invert(stored(deviations)[..., None, :], SCORES, _DEVIATIONS.nodes)
    medians, widths = ranks.origin + middle, jnp.where(ranks.valid, widths, 1e15)
    z0 = jnp.broadcast_to(confine_redshift(z0)[0], medians.shape[:-1])
    return z0, medians.ravel(), widths.ravel(), scores.ravel()


class _OwnScores(eqx.Module):
    """The same, from a distribution for each element: for one redshift, or a target for every galaxy."""

    log_n0: Array
    ranks: RankDistribution

    def reader(self, z: Array) -> Callable[[Array], tuple[Array, Array]]:
        return lambda log_n: finite(self.ranks.score(log_n))


class Membership(eqx.Module):
    """Where each galaxy stands in a population. Each array has the shape of the catalogue.

    Attributes:
        probability: As from `weights`.
        cdf: The share of the population, at the galaxy's redshift, that is less massive than it.
        in_window: Whether its mass is within the population's central 68%.
        valid: False where the model or the galaxy is undefined; the numbers there are NaN.
        extrapolated: True where a valid galaxy is outside an ingredient's calibrated range.
    """

    probability: Array
    cdf: Array
    in_window: Array
    valid: Array
    extrapolated: Array


def _membership(
    log_mstar: Array,
    z: Array,
    volume: Array,
    log_mstar0: Array,
    z0: Array,
    model: PopulationModel,
    scores: _Scores | _OwnScores,
) -> Membership:
    log_n, ranked = finite(model.gsmf.log_n(log_mstar, z))
    score, slope, defined = jax.jvp(scores.reader(z), (log_n,), (jnp.ones_like(log_n),), has_aux=True)
    volume, enclosed = confine(volume, 1e-30, 1e30, 1.0)
    valid = ranked & defined & enclosed
    per_galaxy = jnp.exp(jnp.where(valid, -(score**2) / 2 - LN10 * log_n, 0))
    probability = per_galaxy * jnp.maximum(slope, 0) / (volume * (LN10 * math.sqrt(2 * math.pi)))
    return Membership(
        nan_unless(valid, probability),
        nan_unless(valid, probability_below(-score)),
        valid & (jnp.abs(score) <= 1),
        valid,
        valid & model.extrapolated(log_mstar, z, log_mstar0, scores.log_n0, z0),
    )


def _probability(*arguments: Array | eqx.Module) -> Array:
    return _membership(*arguments).probability  # type: ignore[arg-type]


_PADDED = {function: pointwise(function) for function in (_membership, _probability)}
_UNPADDED = {function: compiled(function) for function in (_membership, _probability)}


def checked_volume(volume: Numeric) -> Array:
    """Volumes as an array. One bad row among many only makes that row NaN."""
    if getattr(volume, "unit", None) is not None:
        volume = volume.to("Mpc3")
    volume = as_float(volume)
    if not is_traced(volume) and volume.ndim == 0 and not 0 < volume < np.inf:
        raise InputError(f"volume = {volume} must be a positive number of comoving Mpc^3")
    return volume


class Target:
    """The galaxies whose progenitors or descendants are sought, ready for any number of catalogues.

    The arguments are those of `population`. The table that serves a light cone is built once, so make one
    `Target` for all the chunks of a large catalogue.
    """

    def __init__(
        self,
        log_mstar0: Numeric,
        z0: Numeric = 0.0,
        gsmf: MassFunction | str | None = None,
        link: Link | None = None,
        *,
        sigma_ran: Parameter | None = None,
    ) -> None:
        self.log_mstar0, self.z0 = as_float(log_mstar0), as_float(z0)
        self.model = PopulationModel.of(gsmf, link, sigma_ran)
        if self.model.sigma_ran is None and not self.model.link.has_spread:
            raise InputError(
                f"a {type(self.model.link).__name__} gives true masses no spread, so no probabilities; use "
                "the halo or a simulation link, or select a bin with dg.selections"
            )
        self._table: _Scores | None = None

    def _evaluate(self, function: Callable, log_mstar: Numeric, z: Numeric, volume: Numeric) -> object:
        columns = as_float(log_mstar), as_float(z), checked_volume(volume), self.log_mstar0, self.z0
        try:
            points = point_count(*columns)
        except ValueError:
            shapes = ", ".join(str(column.shape) for column in columns)
            raise InputError(f"log_mstar, z, volume, log_mstar0 and z0 don't broadcast: {shapes}") from None
        targets, z = point_count(self.log_mstar0, self.z0), columns[1]
        log_n0 = self.model.gsmf.log_n(self.log_mstar0, self.z0)
        if z.ndim and targets * _ROWS <= max(_ROWS, points):
            table = self._table or _tabulate(self.model, log_n0, self.z0)
            self._table = None if is_traced(table) else table
            scores: _Scores | _OwnScores = table
        else:
            scores = _OwnScores(log_n0, self.model.ranks(log_n0, z, self.z0))
        # Padding would part the galaxies from distributions that are theirs alone.
        padding = _UNPADDED if log_n0.ndim else _PADDED
        return padding[function](*columns, self.model, scores)

    def weights(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> Array:
        """As the function `weights`."""
        return self._evaluate(_probability, log_mstar, z, volume)  # type: ignore[return-value]

    def membership(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> Membership:
        """The weights, with each galaxy's place in the population, and flags."""
        return self._evaluate(_membership, log_mstar, z, volume)  # type: ignore[return-value]


def weights(
    log_mstar: Numeric,
    z: Numeric,
    log_mstar0: Numeric,
    z0: Numeric = 0.0,
    *,
    volume: Numeric,
    gsmf: MassFunction | str | None = None,
    link: Link | None = None,
    sigma_ran: Parameter | None = None,
) -> Array:
    """The probability that each galaxy is the progenitor, or descendant, of one of 10^log_mstar0 Msun at z0.

    Over a complete sample that follows `gsmf`, they sum to 1; for descendants they are conditional on
    survival. A masked, NaN or impossible row is NaN. `Target.membership` gives flags too.

    Args:
        log_mstar, z: Each galaxy's log10 mass (Msun) and redshift. All five arrays broadcast.
        volume: The comoving volume that the sample fills, Mpc^3. For a light cone it is that of each
            galaxy's slice of redshift (`slice_volumes`), and each slice then sums to 1.
        gsmf, link, sigma_ran: As for `population`.
    """
    return Target(log_mstar0, z0, gsmf, link, sigma_ran=sigma_ran).weights(log_mstar, z, volume)
