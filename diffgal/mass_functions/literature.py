"""Published fits to surveys and to the Illustris simulation, with their conversion to our conventions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration
from diffgal.mass_functions.base import MassFunction
from diffgal.mass_functions.binned import BinnedSchechter, SplitBinnedSchechter, between_centres
from diffgal.mass_functions.conventions import cosmology_shifts, imf_shift
from diffgal.mass_functions.schechter import DoubleSchechter, log_schechter
from diffgal.numerics.arrays import Numeric, as_float

# The (h, omega_m) to convert to, along with a Chabrier IMF; or None to leave a fit as published.
Conversion = tuple[float, float] | None


class Parabola(eqx.Module):
    """c0 + c1 z + c2 z²."""

    coefficients: Array

    def __init__(self, coefficients: Numeric) -> None:
        self.coefficients = as_float(coefficients)

    def __call__(self, z: Numeric) -> Array:
        return self.coefficients[0] + z * (self.coefficients[1] + z * self.coefficients[2])


class IllustrisFit(MassFunction):
    """log n = A + α u + β u² - e^u, with u = log M - γ (Torrey et al. 2015).

    The formula turns over at low masses, so under 10^7 Msun, where the fit ends, its tangent continues it.
    """

    amplitude: Parabola
    alpha: Parabola
    beta: Parabola
    gamma: Parabola
    safe_gradients: ClassVar[bool] = True

    def log_n(self, log_m: Numeric, z: Numeric) -> Array:
        alpha, beta, gamma = self.alpha(z), self.beta(z), self.gamma(z)
        # Far beyond the fitted redshifts the turning point, u = -α / 2β, itself passes 10^7 Msun.
        lowest = jnp.maximum(7 - gamma, -0.4 * alpha / beta)
        u = jnp.where(log_m - gamma < lowest, lowest, log_m - gamma)
        slope = alpha + 2 * beta * u - jnp.exp(u)
        return self.amplitude(z) + alpha * u + beta * u**2 - jnp.exp(u) + slope * (log_m - gamma - u)

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        # The box holds too few galaxies below this density.
        return super().uncalibrated(log_m, z) | (self.log_phi(log_m, z) < math.log10(3e-5))


class JoinedSchechter(MassFunction):
    """Schechter functions end to end in mass, meeting at the masses `joins`, with no evolution."""

    joins: Array = eqx.field(converter=as_float)
    log_phi_star: Array = eqx.field(converter=as_float)
    log_mc: Array = eqx.field(converter=as_float)
    alpha: Array = eqx.field(converter=as_float)
    safe_gradients: ClassVar[bool] = True

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        piece = jnp.sum(log_m[..., None] >= self.joins, axis=-1)
        log_phi_star, log_mc, alpha = (
            jnp.asarray(x)[piece] for x in (self.log_phi_star, self.log_mc, self.alpha)
        )
        return log_schechter(log_m - log_mc, log_phi_star, alpha) + jnp.zeros_like(z)


@dataclass(frozen=True)
class Publication:
    """A published fit: its source, its conventions, and where it holds (masses as published, log10 Msun)."""

    citation: str
    kind: str
    z_range: tuple[float, float]
    log_mass_range: tuple[float, float]
    build: Callable[["Publication", Conversion], MassFunction]
    imf: str = "Chabrier"
    h: float = 0.7
    omega_m: float = 0.3

    def shifts(self, z_min: Numeric, z_max: Numeric, target: Conversion) -> tuple[np.ndarray, np.ndarray]:
        """What to add to log mass and to log density in these shells, in dex."""
        own = (self.h, self.omega_m)
        mass, density = cosmology_shifts(z_min, z_max, own, target or own)
        return mass + (imf_shift(self.imf) if target else 0), density

    def labels(self, target: Conversion) -> dict[str, Any]:
        """The `kind` and `calibration` of the function."""
        shift = self.shifts(*self.z_range, target)[0]
        low, high = (float(limit + shift) for limit in self.log_mass_range)
        return {"kind": self.kind, "calibration": Calibration(self.citation, self.z_range, (low, high))}


@dataclass(frozen=True)
class _Bins:
    """Fits in redshift bins. A row is log Mc, then a slope and a normalisation for each component."""

    edges: Sequence[float]
    log_mass_limits: Sequence[float]
    rows: Sequence[Sequence[float]]
    unit: float | None  # Of the normalisations, in Mpc^-3; None where they are logarithms.

    def arguments(self, paper: Publication, target: Conversion) -> dict[str, Any]:
        low, high = np.array(self.edges[:-1]), np.array(self.edges[1:])
        mass_shift, density_shift = paper.shifts(low, high, target)
        # A single Schechter function is two equal halves.
        terms = np.array([np.resize(row[1:], (2, 2)) for row in self.rows])
        halved = np.array([[len(row) == 3] for row in self.rows]) * np.log10(2)
        log_phi_star = terms[..., 1] if self.unit is None else np.log10(terms[..., 1] * self.unit)
        return {
            "redshifts": (low + high) / 2,
            "log_mc": np.array([row[0] for row in self.rows]) + mass_shift,
            "log_phi_star": log_phi_star - halved + density_shift[:, None],
            "alpha": terms[..., 0],
            "log_mass_limits": np.array(self.log_mass_limits) + mass_shift,
            **paper.labels(target),
        }

    def __call__(self, paper: Publication, target: Conversion) -> BinnedSchechter:
        return BinnedSchechter(**self.arguments(paper, target))


_zfourge = partial(
    _Bins,
    (0.2, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0),
    (8.0, 8.25, 8.5, 8.75, 8.75, 9.0, 9.25, 9.5),
    unit=None,
)
_TOMCZAK_ALL = _zfourge(
    [
        (10.78, -0.98, -2.54, -1.90, -4.29),
        (10.70, -0.39, -2.55, -1.53, -3.15),
        (10.66, -0.37, -2.56, -1.61, -3.39),
        (10.54, 0.30, -2.72, -1.45, -3.17),
        (10.61, -0.12, -2.78, -1.56, -3.43),
        (10.74, 0.04, -3.05, -1.49, -3.38),
        (10.69, 1.03, -3.80, -1.33, -3.26),
        (10.74, 1.62, -4.54, -1.57, -3.69),
    ]
)
_TOMCZAK_STAR_FORMING = _zfourge(
    [
        (10.59, -1.08, -2.67, -2.00, -4.46),
        (10.65, -0.97, -2.97, -1.58, -3.34),
        (10.56, -0.46, -2.81, -1.61, -3.36),
        (10.44, 0.53, -2.98, -1.44, -3.11),
        (10.69, -0.55, -3.04, -1.62, -3.59),
        (10.59, 0.75, -3.37, -1.47, -3.28),
        (10.58, 2.06, -4.30, -1.38, -3.28),
        (10.61, 2.36, -4.95, -1.67, -3.71),
    ]
)
_TOMCZAK_QUIESCENT = _zfourge(
    [
        (10.75, -0.47, -2.76, -1.97, -5.21),
        (10.68, -0.10, -2.67, -1.69, -4.29),
        (10.63, 0.04, -2.81, -1.51, -4.40),
        (10.63, 0.11, -3.03, -1.57, -4.80),
        (10.49, 0.85, -3.36, -0.54, -3.72),
        (10.77, -0.19, -3.41, -0.18, -3.91),
        # The paper's single Schechter fits. Of its double ones, the first blows up below the mass limit,
        # and the second is 3.6 dex under the data at 10^11.25 Msun.
        (10.73, -0.49, -3.63),
        (10.65, -0.43, -3.92),
    ]
)
_ILBERT = _Bins(
    (0.2, 0.5, 0.8, 1.1, 1.5, 2.0, 2.5, 3.0, 4.0),
    (7.93, 8.70, 9.13, 9.42, 9.67, 10.04, 10.24, 10.27),
    [
        (10.88, -0.69, 1.68, -1.42, 0.77),
        (11.03, -1.00, 1.22, -1.64, 0.16),
        (10.87, -0.52, 2.03, -1.62, 0.29),
        (10.71, -0.08, 1.35, -1.46, 0.67),
        (10.74, -0.24, 0.88, -1.6, 0.33),
        (10.74, -0.22, 0.62, -1.6, 0.15),
        (10.76, -0.15, 0.26, -1.6, 0.14),
        (10.74, 0.95, 0.03, -1.6, 0.09),
    ],
    unit=1e-3,
)
# The fits with the slope fixed, as in NDpredict: the free slopes rest on too short a range of mass to give
# ranks below it. The last limit is the edge of the authors' lowest bin.
_MUZZIN = _Bins(
    (0.2, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0),
    (8.37, 8.92, 9.48, 10.03, 10.54, 10.76, 10.94),
    [
        (10.97, -0.53, 16.27, -1.37, 9.47),
        (11.04, -1.2, 14.48),
        (10.99, -1.2, 9.30),
        (10.96, -1.2, 6.33),
        (11.00, -1.2, 2.94),
        (11.09, -1.2, 1.66),
        (11.40, -1.2, 0.13),
    ],
    unit=1e-4,
)
# For both COSMOS papers, each limit is the lower edge of the lowest bin that they measure.
_DAVIDZON = _Bins(
    (0.2, 0.5, 0.8, 1.1, 1.5, 2.0, 2.5, 3.0, 3.5, 4.5, 5.5),
    (8.6, 8.6, 8.8, 8.8, 9.0, 9.2, 9.4, 9.5, 9.7, 9.9),
    [
        (10.78, -1.38, 1.187, -0.43, 1.92),
        (10.77, -1.36, 1.070, 0.03, 1.68),
        (10.56, -1.31, 1.428, 0.51, 2.19),
        (10.62, -1.28, 1.069, 0.29, 1.21),
        (10.51, -1.28, 0.969, 0.82, 0.64),
        (10.60, -1.57, 0.295, 0.07, 0.45),
        (10.59, -1.67, 0.228, -0.08, 0.21),
        (10.83, -1.76, 0.090),
        (11.10, -1.98, 0.016),
        (11.30, -2.11, 0.003),
    ],
    unit=1e-3,
)
_WEAVER = _Bins(
    (0.2, 0.5, 0.8, 1.1, 1.5, 2.0, 2.5, 3.0, 3.5, 4.5, 5.5, 6.5, 7.5),
    (8.1, 8.3, 8.4, 8.6, 8.8, 8.9, 9.1, 9.2, 9.3, 9.5, 9.6, 9.8),
    [
        (10.89, -1.42, 0.73, -0.46, 1.09),
        (10.96, -1.39, 0.66, -0.61, 0.83),
        (11.02, -1.32, 0.84, -0.63, 0.66),
        (11.00, -1.33, 0.72, -0.51, 0.34),
        (10.86, -1.48, 0.29, -0.43, 0.64),
        (10.78, -1.46, 0.27, 0.07, 0.27),
        (10.97, -1.46, 0.24),
        (10.83, -1.46, 0.21),
        (10.46, -1.46, 0.20),
        (10.30, -1.46, 0.14),
        (10.14, -1.46, 0.06),
        (10.18, -1.46, 0.03),
    ],
    unit=1e-3,
)


class BoundedSchechter(BinnedSchechter):
    """Fits that also fail above a mass in each bin, `log_mass_ceilings`, where they are `extrapolated`."""

    log_mass_ceilings: tuple[float, ...] = eqx.field(static=True, kw_only=True)

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        ceiling = between_centres(self.redshifts, self.log_mass_ceilings, jnp.asarray(as_float(z)))
        return super().uncalibrated(log_m, z) | (log_m > ceiling)


def _weaver(paper: Publication, target: Conversion) -> MassFunction:
    arguments = _WEAVER.arguments(paper, target)
    # Above these masses the fits, even with 0.2 dex of error, are over 0.3 dex under the survey's points.
    ceilings = np.array([12.0] * 7 + [11.25, 11.0, 11.0, 11.0, 10.75])
    shift = arguments["log_mass_limits"] - np.array(_WEAVER.log_mass_limits)
    return BoundedSchechter(**arguments, log_mass_ceilings=tuple((ceilings + shift).tolist()))


def _tomczak(paper: Publication, target: Conversion) -> MassFunction:
    return SplitBinnedSchechter(
        **_TOMCZAK_ALL.arguments(paper, target),
        star_forming=_TOMCZAK_STAR_FORMING(paper, target),
        quiescent=_TOMCZAK_QUIESCENT(paper, target),
    )


def _illustris(paper: Publication, target: Conversion) -> MassFunction:
    # A simulation's masses and volumes were never inferred from fluxes, so no cosmology converts them.
    return IllustrisFit(
        amplitude=Parabola([-2.89381061, 0.0821989048, -0.123157487]),
        alpha=Parabola([-0.625597878, 0.0862157470, -0.0490327135]),
        beta=Parabola([-0.0388949868, 0.0254185320, -0.00712953126]),
        gamma=Parabola([11.5238521, -0.187102380, 0.0210223127]),
        **paper.labels(None),
    )


def _li_white(paper: Publication, target: Conversion) -> MassFunction:
    # Published in Msun / h² and h³ / Mpc³.
    mass_shift, density_shift = paper.shifts(*paper.z_range, target)
    mass_shift, density_shift = mass_shift - 2 * np.log10(paper.h), density_shift + 3 * np.log10(paper.h)
    return JoinedSchechter(
        joins=np.array([9.33, 10.67]) + mass_shift,
        log_phi_star=np.log10([0.01465, 0.01327, 0.0044]) + density_shift,
        log_mc=np.array([9.6124, 10.3702, 10.7104]) + mass_shift,
        alpha=as_float([-1.1309, -0.9004, -1.9918]),
        **paper.labels(target),
    )


def _baldry(paper: Publication, target: Conversion) -> MassFunction:
    mass_shift, density_shift = paper.shifts(*paper.z_range, target)
    first, second = np.log10([3.96e-3, 0.79e-3]) + density_shift
    return DoubleSchechter(10.66 + mass_shift, first, -0.35, second, -1.47, **paper.labels(target))


def _leja(paper: Publication, target: Conversion) -> MassFunction:
    anchors = np.array([0.2, 1.6, 3.0])
    mass_shift, density_shift = paper.shifts(anchors, anchors, target)

    def through(values: list[float], shift: np.ndarray) -> Parabola:
        return Parabola(np.polynomial.polynomial.polyfit(anchors, values + shift, 2))

    return DoubleSchechter(
        log_mc=through([10.79, 10.88, 10.84], mass_shift),
        log_phi_star1=through([-2.44, -3.08, -4.14], density_shift),
        alpha1=-0.28,
        log_phi_star2=through([-2.89, -3.29, -3.51], density_shift),
        alpha2=-1.48,
        **paper.labels(target),
    )


_zfourge_paper = partial(Publication, "Tomczak et al. 2014, ApJ 783, 85", "observed", (0.2, 3.0), (8.0, 11.5))

# A fit is "true" where its authors removed the Eddington bias.
PUBLICATIONS = {
    "illustris": Publication(
        "Torrey et al. 2015, arXiv:1507.01942",
        "true",
        (0.0, 6.0),
        (7.0, 12.0),
        _illustris,
        h=0.704,
        omega_m=0.2726,
    ),
    "tomczak14": _zfourge_paper(_tomczak),
    "tomczak14-star-forming": _zfourge_paper(_TOMCZAK_STAR_FORMING),
    "tomczak14-quiescent": _zfourge_paper(_TOMCZAK_QUIESCENT),
    "ilbert13": Publication("Ilbert et al. 2013, A&A 556, A55", "true", (0.2, 4.0), (7.93, 12.0), _ILBERT),
    "muzzin13": Publication(
        "Muzzin et al. 2013, ApJ 777, 18", "observed", (0.2, 4.0), (8.37, 12.0), _MUZZIN, imf="Kroupa"
    ),
    "liwhite09": Publication(
        "Li & White 2009, MNRAS 398, 2177", "observed", (0.0, 0.2), (8.31, 12.31), _li_white
    ),
    "leja20": Publication(
        "Leja et al. 2020, arXiv:1910.04168", "true", (0.2, 3.0), (8.0, 12.0), _leja, h=0.697, omega_m=0.2865
    ),
    "baldry12": Publication(
        "Baldry et al. 2012, MNRAS 421, 621", "observed", (0.0, 0.06), (8.0, 11.5), _baldry
    ),
    "davidzon17": Publication(
        "Davidzon et al. 2017, A&A 605, A70", "true", (0.2, 5.5), (8.6, 12.0), _DAVIDZON
    ),
    "weaver23": Publication("Weaver et al. 2023, A&A 677, A184", "true", (0.2, 7.5), (8.1, 12.0), _weaver),
}
