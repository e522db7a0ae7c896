"""The five-component stellar mass function of Rodríguez-Puebla et al. (2025), and their three fits of it."""

from dataclasses import replace
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.errors import known_name
from diffgal.mass_functions.base import POPULATIONS, MassFunction
from diffgal.mass_functions.parameters import Evolving, Parameter, as_parameter, value_at
from diffgal.mass_functions.schechter import log_schechter
from diffgal.numerics.arrays import LN10, Numeric, log10_sum

# The paper states no range of mass; this is about what its surveys cover.
_CALIBRATION = Calibration("Rodríguez-Puebla et al. 2025", z_range=(0.0, 9.0), log_mass_range=(7.0, 12.0))
_QUIESCENT_Z_RANGE = (0.0, 4.5)


class RP25(MassFunction):
    """Two star-forming and three quiescent modified Schechter functions. With a = 1 / (1 + z):

    | Component      | log φ*                       | slope         | cut-off           | log Mc             |
    |----------------|------------------------------|---------------|-------------------|--------------------|
    | star-forming 1 | log_phi_sf                   | alpha         | beta              | log_mc             |
    | star-forming 2 | log_phi_sf + d_sf2           | alpha + 1     | beta              | log_mc             |
    | quiescent 1    | log_phi_q + d_q1 - 2 (1 - a) | alpha         | beta              | log_mc             |
    | quiescent 2    | log_phi_q                    | alpha + 2 - a | beta              | log_mc + d_log_mc  |
    | quiescent 3    | log_phi_q + d_q3             | alpha + 2 - a | beta + d_beta_q3  | log_mc + d_log_mc  |

    Each parameter is a number or a function of z.
    """

    log_phi_sf: Parameter = eqx.field(converter=as_parameter)
    alpha: Parameter = eqx.field(converter=as_parameter)
    beta: Parameter = eqx.field(converter=as_parameter)
    log_mc: Parameter = eqx.field(converter=as_parameter)
    log_phi_q: Parameter = eqx.field(converter=as_parameter)
    d_log_mc: Parameter = eqx.field(converter=as_parameter)
    d_sf2: Parameter = eqx.field(converter=as_parameter)
    d_q1: Parameter = eqx.field(converter=as_parameter)
    d_q3: Parameter = eqx.field(converter=as_parameter)
    d_beta_q3: Parameter = eqx.field(converter=as_parameter)
    population: str = eqx.field(
        static=True,
        default="all",
        kw_only=True,
        converter=lambda name: known_name(name, POPULATIONS, "population"),
    )
    safe_gradients: ClassVar[bool] = True

    @property
    def star_forming(self) -> "RP25":
        """The star-forming galaxies alone."""
        return replace(self, population="star_forming")

    @property
    def quiescent(self) -> "RP25":
        """The quiescent galaxies alone."""
        calibration = self.calibration
        if calibration == _CALIBRATION:
            calibration = replace(calibration, z_range=_QUIESCENT_Z_RANGE)
        return replace(self, population="quiescent", calibration=calibration)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        return log10_sum(*self.log_components(log_m, z))

    def density(self, log_m: Numeric, z: Numeric) -> Array:
        total = sum(jnp.exp(LN10 * term) for term in self.log_components(log_m, z))
        return jnp.broadcast_to(total, jnp.broadcast_shapes(log_m.shape, z.shape))

    def log_components(self, log_m: Numeric, z: Numeric) -> list[Array]:
        """log φ of each of this population's components, with no check of the arguments."""
        alpha, beta = value_at(self.alpha, z), value_at(self.beta, z)
        log_x = log_m - value_at(self.log_mc, z)
        terms = []
        if self.population != "quiescent":
            norm = value_at(self.log_phi_sf, z)
            terms += [
                log_schechter(log_x, norm, alpha, beta),
                log_schechter(log_x, norm + value_at(self.d_sf2, z), alpha + 1, beta),
            ]
        if self.population != "star_forming":
            a, norm = 1 / (1 + z), value_at(self.log_phi_q, z)
            log_x_q, slope = log_x - value_at(self.d_log_mc, z), alpha + 2 - a
            terms += [
                log_schechter(log_x, norm + value_at(self.d_q1, z) - 2 * (1 - a), alpha, beta),
                log_schechter(log_x_q, norm, slope, beta),
                log_schechter(
                    log_x_q, norm + value_at(self.d_q3, z), slope, beta + value_at(self.d_beta_q3, z)
                ),
            ]
        return terms


# From the authors' public release, MatchA. These are separate fits, which do not convolve into each other.
PUBLISHED = {
    "rp25-intrinsic": RP25(
        log_phi_sf=Evolving(-3.13858, 0.776621, 2.46962, 0.0151814),
        alpha=Evolving(-1.50836, -0.0840718, 0.0, -0.0680439),
        beta=1.01977,
        log_mc=Evolving(10.4759, -0.936793, -3.48557, -0.447515),
        log_phi_q=Evolving(-2.65967, -0.0227114, -1.49839, -0.849498),
        d_log_mc=Evolving(0.351052, -0.582103),
        d_sf2=0.502357,
        d_q1=-0.861007,
        d_q3=-0.876961,
        d_beta_q3=-0.352607,
        kind="intrinsic",
        calibration=_CALIBRATION,
    ),
    "rp25-true": RP25(
        log_phi_sf=Evolving(-3.12587, 1.0149, 2.96305, 0.0322943),
        alpha=Evolving(-1.5068, -0.0962951, 0.0, -0.0678136),
        beta=0.984965,
        log_mc=Evolving(10.4309, -0.936285, -3.60355, -0.439795),
        log_phi_q=Evolving(-2.6914, -0.0222751, -1.59791, -0.877709),
        d_log_mc=Evolving(0.431888, -0.762424),
        d_sf2=0.531231,
        d_q1=-0.789231,
        d_q3=-0.748871,
        d_beta_q3=-0.326509,
        kind="true",
        calibration=_CALIBRATION,
    ),
    "rp25-observed": RP25(
        log_phi_sf=Evolving(-2.97903, 0.711457, 2.13684, -0.143942),
        alpha=Evolving(-1.43664, -0.182969, 0.0, -0.0652577),
        beta=0.924276,
        log_mc=Evolving(10.3495, -0.852267, -3.43822, -0.294256),
        log_phi_q=Evolving(-2.64856, -0.22453, -2.01024, -0.9555),
        d_log_mc=Evolving(0.469221, -1.03017),
        d_sf2=0.386681,
        d_q1=-0.687046,
        d_q3=-0.782124,
        d_beta_q3=-0.292956,
        kind="observed",
        calibration=_CALIBRATION,
    ),
}


def least_scattered(gsmf: MassFunction) -> MassFunction:
    """For the paper's true or observed fit, its intrinsic one; any other function as it is."""
    published = type(gsmf) is RP25 and gsmf.calibration == _CALIBRATION and gsmf.population == "all"
    return PUBLISHED["rp25-intrinsic"] if published and gsmf.kind != "intrinsic" else gsmf
