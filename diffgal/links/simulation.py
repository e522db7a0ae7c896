"""Links fitted to the merger trees of the Illustris and Millennium simulations (Torrey et al. 2017)."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.errors import known_name
from diffgal.links.base import Link, confine_link_arguments
from diffgal.links.torrey17 import COEFFICIENTS
from diffgal.numerics.arrays import Numeric, as_float, nan_unless
from diffgal.numerics.compilation import pointwise

SIMULATIONS = tuple(COEFFICIENTS)

_TESTED_RANKS = (-4.0, -2.0)
_PROGENITOR_RANKS = (-5.5, -1.0)
# The quartic runs away below this: at -5.5 it moves galaxies by 1.5 dex between z = 0.3 and 0.
_DESCENDANT_RANKS = (-4.5, -1.0)


def _polynomial(coefficients: Array, *variables: Array) -> Array:
    """Σ c[i][j]... x^i y^j ..., with one axis of `coefficients` for each variable."""
    if not variables:
        return coefficients
    total = _polynomial(coefficients[-1], *variables[1:])
    for row in coefficients[-2::-1]:
        total = total * variables[0] + _polynomial(row, *variables[1:])
    return total


class SimulationLink(Link):
    """log n is normal, with a median and a width that are polynomials in rank and redshift.

    It reaches z = 3, and traces progenitors only from z0 = 0. Elsewhere the polynomials are nonsense and
    the result is NaN, as it is for ranks above -1, or below -5.5 (progenitors) or -4.5 (descendants).
    Ranks outside -4 to -2, which Wellons & Torrey (2017) tested, are `extrapolated`. Only Illustris has a
    fit of `survival`.

    Args:
        simulation: "illustris" or "millennium".

    >>> round(float(SimulationLink("illustris").median(-3.0, z=1.5)), 3)
    -2.757
    """

    simulation: str = eqx.field(static=True)
    coefficients: dict[str, Array]
    calibration: ClassVar[Calibration] = Calibration("Torrey et al. 2017", (0.0, 3.0))
    last_redshift: ClassVar[float] = 3.0
    rank_range: ClassVar[tuple[float, float]] = _PROGENITOR_RANKS
    domain: ClassVar[str] = (
        "z <= 3, progenitors from z0 = 0 with -5.5 <= log n <= -1, and descendants with -4.5 <= log n <= -1"
    )

    def __init__(self, simulation: str = "illustris") -> None:
        self.simulation = known_name(simulation, SIMULATIONS, "simulation")
        self.coefficients = {name: as_float(terms) for name, terms in COEFFICIENTS[self.simulation].items()}

    def _fits(self, log_n0: Array, z: Array, z0: Array) -> tuple[dict[str, Array], Array]:
        """The median, the width and the survival, and where they are defined."""
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        later = z < z0
        fits = {}
        for name in ("shift", "width"):
            progenitor = (z - z0) * _polynomial(self.coefficients[f"progenitor_{name}"], z, log_n0)
            descendant = (z0 - z) * _polynomial(self.coefficients[f"descendant_{name}"], z0 - z, log_n0, z0)
            fits[name] = jnp.where(later, descendant, progenitor)
        fits["median"] = log_n0 + fits["shift"]
        lost = jnp.asarray(jnp.nan)
        if "survival" in self.coefficients:
            lost = -(z0 - z) * _polynomial(self.coefficients["survival"], z0 - z, log_n0, z0)
        fits["survival"] = jnp.where(later, nan_unless((lost >= 0) & (lost <= 1), 1 - lost), 1)

        unfitted = jnp.where(later, beyond(log_n0, _DESCENDANT_RANKS), beyond(log_n0, _PROGENITOR_RANKS))
        reached = ~super().extrapolated(log_n0, z, z0) & ((z0 == 0) | (z <= z0))
        return fits, good & reached & ~unfitted & (fits["width"] >= 0)

    def _fit(self, name: str, log_n0: Array, z: Array, z0: Array) -> Array:
        fits, defined = self._fits(log_n0, z, z0)
        return nan_unless(defined, fits[name])

    @pointwise
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return self._fit("median", log_n0, z, z0)

    @pointwise
    def width(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return self._fit("width", log_n0, z, z0)

    @pointwise
    def survival(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return self._fit("survival", log_n0, z, z0)

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        return super().extrapolated(log_n0, z, z0) | beyond(log_n0, _TESTED_RANKS)
