"""The halo link a point at a time, on SciPy and colossus's σ(M). It shares no code with diffgal."""

import functools

import numpy as np
from colossus.cosmology import cosmology
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

LN10 = np.log(10)
TINKER = CubicSpline(
    np.log([200, 300, 400, 600, 800, 1200, 1600, 2400, 3200]),
    np.transpose(
        [
            [0.1858659, 0.1995973, 0.2115659, 0.2184113, 0.2480968, 0.2546053, 0.26, 0.26, 0.26],
            [1.466904, 1.521782, 1.559186, 1.614585, 1.869936, 2.128056, 2.301275, 2.529241, 2.661983],
            [2.571104, 2.254217, 2.048674, 1.869559, 1.588649, 1.507134, 1.464374, 1.436827, 1.405210],
            [1.193958, 1.270316, 1.335191, 1.446266, 1.581345, 1.795050, 1.965613, 2.237466, 2.439729],
        ]
    ),
    bc_type="natural",
)


def colossus_cosmology(omega_m=0.307, omega_b=0.048, h=0.678, n_s=0.96, sigma8=0.823):
    settings = {"flat": True, "relspecies": False, "persistence": "", "print_warnings": False}
    parameters = {"H0": 100 * h, "Om0": omega_m, "Ob0": omega_b, "sigma8": sigma8, "ns": n_s}
    return cosmology.setCosmology("test", parameters | settings)


def intrinsic_phi(m, z):
    a = 1 / (1 + z)

    def evolve(p1, p2, p3=0.0, p4=0.0):
        return p1 + p2 * (1 - a) + p3 * np.log10(a) + p4 * z

    forming, quiet = (
        evolve(-3.13858, 0.776621, 2.46962, 0.0151814),
        evolve(-2.65967, -0.0227114, -1.49839, -0.849498),
    )
    alpha, beta = evolve(-1.50836, -0.0840718, 0, -0.0680439), 1.01977
    knee = evolve(10.4759, -0.936793, -3.48557, -0.447515)
    quiet_knee = knee + evolve(0.351052, -0.582103)
    parts = [
        (forming, alpha, beta, knee),
        (forming + 0.502357, alpha + 1, beta, knee),
        (quiet - 0.861007 - 2 * (1 - a), alpha, beta, knee),
        (quiet, alpha + 2 - a, beta, quiet_knee),
        (quiet - 0.876961, alpha + 2 - a, beta - 0.352607, quiet_knee),
    ]
    return sum(LN10 * 10 ** (p + (s + 1) * (m - c)) * np.exp(-(10 ** (b * (m - c)))) for p, s, b, c in parts)


def galaxy_rank(m, z):
    return np.log10(quad(intrinsic_phi, m, 14, args=(z,), epsabs=0, epsrel=1e-7, limit=200)[0] + 1e-300)


class SlowModel:
    def __init__(self, omega_m, omega_b, h, n_s, sigma8):
        self.omega_m, self.h = omega_m, h
        self.density = 2.77536627e11 * omega_m * h**2
        log_m = np.linspace(4, 17, 131)
        radius = (3 * 10**log_m / (4 * np.pi * self.density)) ** (1 / 3) * h
        peer = colossus_cosmology(omega_m, omega_b, h, n_s, sigma8)
        self.ln_sigma = CubicSpline(log_m, np.log(peer.sigma(radius, 0.0)))
        self.growth = functools.cache(lambda z: self._growth(1 / (1 + z)) / self._growth(1.0))

    def _growth(self, a):
        def rate(a):
            return np.sqrt(self.omega_m / a**3 + 1 - self.omega_m)

        return rate(a) * quad(lambda x: (x * rate(x)) ** -3, 0, a)[0]

    def halo_rank(self, log_m, z):
        share = 1 / (1 + (1 / self.omega_m - 1) / (1 + z) ** 3)
        delta = (18 * np.pi**2 + 82 * (share - 1) - 39 * (share - 1) ** 2) / share
        amplitude, a, b, c = TINKER(np.log(delta))
        gamma = 10 ** -((0.75 / np.log10(delta / 75)) ** 1.2)
        amplitude, a, b = amplitude * (1 + z) ** -0.14, a * (1 + z) ** -0.06, b * (1 + z) ** -gamma

        def per_dex(x):
            sigma = np.exp(self.ln_sigma(x)) * self.growth(z)
            f = amplitude * ((sigma / b) ** -a + 1) * np.exp(-c / sigma**2)
            return -f * self.density / 10**x * self.ln_sigma(x, 1)

        count = quad(per_dex, log_m, 17, epsabs=0, epsrel=1e-5, limit=200)[0]
        scale, held = 1 / (1 + z), min(z, 8)
        size = 0.144 / (1 + np.exp(14.79 * (scale - 0.213)))
        correction = size * 10 ** ((log_m - 11.5) * 0.5 / (1 + np.exp(6.5 * scale)))
        norm, cutoff = 0.0326 * held - 0.0176 * held**2, 13.567 - 1.1484 * held + 0.1306 * held**2
        subhalos = 0.4448 * 10**norm * np.exp(-((10 ** (log_m - cutoff) * self.h) ** 0.2902))
        return np.log10(count * (1 + subhalos)) + correction

    def added_variance(self, log_m):
        return np.exp(2 * self.ln_sigma(log_m - np.log10(2.2))) - np.exp(2 * self.ln_sigma(log_m))

    def excursion_set_history(self, log_m0, z):
        """The main branch of Neistein et al. (2006), from z = 0."""

        def rate(_, log_m):
            return -np.sqrt(2 / (np.pi * self.added_variance(log_m))) / LN10

        return solve_ivp(rate, (1.686, 1.686 / self.growth(z)), [log_m0], rtol=1e-7).y[0, -1]

    def history(self, mu, z, z0):
        pace = np.sqrt(default_model().added_variance(mu) / self.added_variance(mu))
        step = pace * (1.686 / self.growth(z) - 1.686 / self.growth(z0))
        a0 = 0.285509 - np.log10(10 ** (0.143375 * (11.9943 - mu)) + 1)
        m13 = (1 + step) ** 1.52947 * (1 + step / 2) ** -3.4087 * np.exp(-0.404274 * step)
        now, then = (1 + np.exp(-4.07574 * (1 / (1 + x) - a0)) for x in (0, step))
        return 13 + np.log10(m13) + (mu - 13) * now / then

    def track(self, log_mstar0, z, z0):
        """Stellar mass, halo mass and rank."""
        rank0 = galaxy_rank(log_mstar0, z0)
        log_mhalo = self.history(brentq(lambda x: self.halo_rank(x, z0) - rank0, 8, 15, xtol=1e-6), z, z0)
        rank = self.halo_rank(log_mhalo, z)
        return brentq(lambda m: galaxy_rank(m, z) - rank, 0, 12.5, xtol=1e-6), log_mhalo, rank


@functools.cache
def default_model():
    return SlowModel(0.307, 0.048, 0.678, 0.96, 0.823)
