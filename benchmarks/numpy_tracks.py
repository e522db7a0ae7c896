"""Baselines for tracks: tuned NumPy and SciPy, handed every table ready made."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import map_coordinates

import diffgal as dg

STELLAR = np.linspace(6, 13, 701)
HALO = np.linspace(5, 16, 551)
ROOTS = np.linspace(1, 4.2, 321)  # sqrt(1 + z)


def history(log_mhalo0, delta_omega):
    """RP25's median history, with each factor computed on the smallest array that it depends on."""
    log_m13 = (
        1.52947 * np.log10(1 + delta_omega) - 3.4087 * np.log10(1 + delta_omega / 2) - 0.175574 * delta_omega
    )
    lateness = np.exp(4.07574 * (0.285509 - np.log10(np.exp(0.330133 * (11.9943 - log_mhalo0)) + 1)))
    span = (log_mhalo0 - 13) * (1 + lateness * np.exp(-4.07574))
    return span / (1 + lateness * np.exp(-4.07574 / (1 + delta_omega))) + (13 + log_m13)


def position(x, nodes):
    return (x - nodes[0]) * (1 / (nodes[1] - nodes[0]))


def flags(log_mstar, log_mstar0, log_mhalo0, z):
    start = (log_mstar0 < 7) | (log_mstar0 > 12) | (log_mhalo0 < 10.8) | (log_mhalo0 > 15.2)
    return np.isfinite(log_mstar), start | (z > 8) | (log_mstar < 7) | (log_mstar > 12)


def ready_tables(z):
    """Rank and stellar mass by (z, halo mass), and ω(z)."""
    rank = np.asarray(dg.HaloMassFunction(subhalos=True).log_n(HALO, z[:, None]))
    mass = np.asarray(dg.stellar_mass(HALO, z[:, None]))
    return rank, mass, 1.686 / np.asarray(dg.Cosmology().growth(z))


def grid_baseline(z):
    """A function from masses at z0 = 0 to a track's five arrays, each of shape (masses, redshifts)."""
    rank, mass, omega = ready_tables(z)
    matched = np.asarray(dg.halo_mass(STELLAR, 0.0))
    tables = [(table.ravel(), np.diff(table.ravel())) for table in (mass, rank)]
    offsets = len(HALO) * np.arange(len(z))

    def run(log_mstar0):
        log_mhalo0 = np.interp(log_mstar0, STELLAR, matched)[:, None]
        log_mhalo = history(log_mhalo0, omega - 1.686)
        share = position(log_mhalo, HALO)
        index = share.astype(np.intp)
        share -= index
        index += offsets
        log_mstar, log_n = (value.take(index) + share * slope.take(index) for value, slope in tables)
        return log_mstar, log_n, log_mhalo, *flags(log_mstar, log_mstar0[:, None], log_mhalo0, z)

    return run


def bilinear(table, rows, columns):
    """SciPy's fastest 2-D interpolation."""
    return map_coordinates(table, [rows, columns], order=1)


def regular_grid(table, rows, columns):
    """SciPy's usual one, which is bilinear too."""
    axes = [np.arange(float(length)) for length in table.shape]
    return RegularGridInterpolator(axes, table, bounds_error=False)((rows, columns))


def rows_baseline(read):
    """The same, for columns of masses, z and z0, with tables that are `read` by position."""
    rank, mass, omega = ready_tables(ROOTS**2 - 1)
    matched = np.asarray(dg.halo_mass(STELLAR, ROOTS[:, None] ** 2 - 1))
    omega_slope = np.diff(omega)

    def omega_at(row):
        index = row.astype(np.intp)
        return omega[index] + (row - index) * omega_slope[index]

    def run(log_mstar0, z, z0):
        row, row0 = position(np.sqrt(1 + z), ROOTS), position(np.sqrt(1 + z0), ROOTS)
        log_mhalo0 = read(matched, row0, position(log_mstar0, STELLAR))
        log_mhalo = history(log_mhalo0, omega_at(row) - omega_at(row0))
        column = position(log_mhalo, HALO)
        log_mstar, log_n = (read(table, row, column) for table in (mass, rank))
        return log_mstar, log_n, log_mhalo, *flags(log_mstar, log_mstar0, log_mhalo0, z)

    return run
