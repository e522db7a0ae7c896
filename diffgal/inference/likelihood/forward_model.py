"""The forward model: an intrinsic mass function, convolved and averaged over each measured bin.

The function is evaluated and convolved once, on a lattice of redshift and mass that all bins share. Fixed
operators then carry it to each redshift shell, and a cubic spline to each bin.
"""

import math
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import make_interp_spline

from diffgal.cosmology import Cosmology
from diffgal.inference.likelihood.overlap import group_rows
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.batching import padded
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Gaussian, Scatter
from diffgal.scatter.banded import Band, mixtures, unblurred

_REDSHIFT_STEP = 0.11  # in ln(1 + z)
_MASS_MARGIN = 0.45  # dex: room for a survey's mass offset and the spline's stencil
_SMALLEST_PHI = 1e-30
_STEP = 0.07  # dex; resolves cut-offs as sharp as β = 6
OUTPUT_STEP = 2 * _STEP

# A uniform cubic B-spline: row k holds the coefficients of t^k for four neighbouring basis functions.
_B_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class ForwardModel(eqx.Module):
    """The operators that carry a mass function to a set of measured bins."""

    z: Numeric
    log_m: Numeric
    """Where the intrinsic function is evaluated."""
    first_log_m: Numeric
    """The first mass of the coarser lattice that holds the convolved function."""
    to_shells: tuple[Numeric, ...]
    """For each sheet, from lattice redshifts to its shells' quadrature nodes: (nodes × shells, z)."""
    shell_weights: tuple[Numeric, ...]
    to_spline: Numeric
    point_row: Numeric
    point_shell: Numeric
    point_log_m: Numeric
    point_weight: Numeric
    sheets: tuple[tuple[bool, str], ...] = eqx.field(static=True)
    """The pairs of (corrected for Eddington bias, population) that were measured."""
    rows: int = eqx.field(static=True)

    def __init__(self, data: Measurements, scatter: Scatter, cosmo: Cosmology, pad: bool = False) -> None:
        """`scatter` only sets the kernel's reach and where σ_ran is capped; `cosmo` weights the shells.

        With `pad`, the arrays have one shape wherever that cap is, so that a new scatter compiles nothing.
        """
        nodes, node_weights = _shell_quadrature(data, cosmo)
        pieces, z = _redshift_pieces(nodes, scatter, pad)

        sheet = group_rows(data.eddington_corrected, data.population)
        shell = group_rows(sheet, data.z_min, data.z_max)
        first_rows = np.unique(shell, return_index=True)[1]
        members = [first_rows[sheet[first_rows] == index] for index in range(sheet.max() + 1)]
        self.sheets = tuple(
            (bool(data.eddington_corrected[r[0]]), str(data.population[r[0]])) for r in members
        )
        self.to_shells = tuple(_interpolator(pieces, z, nodes[r].T.ravel()) for r in members)
        self.shell_weights = tuple(node_weights[r].T[:, :, None] for r in members)

        row, log_m, weight = _bin_quadrature(data)
        low, band = log_m.min() - _MASS_MARGIN, _band(scatter)
        results = 8 * math.ceil(((log_m.max() + _MASS_MARGIN - low) / OUTPUT_STEP + 1) / 8)
        intrinsic = low + _STEP * np.arange(1 - band.below, 2 * results + band.above - 1)
        self.z, self.log_m, self.first_log_m = z, np.clip(intrinsic, 0.0, 15.0), np.asarray(low)
        self.to_spline = _spline_operator(results)
        self.point_row, self.point_shell, self.point_log_m, self.point_weight = row, shell[row], log_m, weight
        self.rows = len(data)

    def log_phi(
        self, gsmf: MassFunction, scatter: Scatter, mass_offset: jax.Array | None = None
    ) -> jax.Array:
        """The mean of the observed φ over each bin, log10 Mpc^-3 dex^-1, shape (rows,).

        Args:
            gsmf: The intrinsic function.
            mass_offset: By how much each row's masses are too high, dex, shape (rows,).
        """
        coefficients = self._shell_means(gsmf, scatter) @ self.to_spline
        log_m = self.point_log_m if mass_offset is None else self.point_log_m - mass_offset[self.point_row]
        where = (log_m - self.first_log_m) / OUTPUT_STEP
        cell = jnp.clip(jnp.floor(where), 0, coefficients.shape[1] - 4)
        # Past the lattice's margin the last piece's end value holds, and the offset's prior pulls back.
        t = jnp.clip(where - cell, 0.0, 1.0)
        start = self.point_shell * coefficients.shape[1] + cell.astype(int)
        # Sums over a short axis are written out, which XLA's processor code runs several times faster.
        flat = coefficients.ravel()
        neighbours = [flat.at[start + k].get(mode="promise_in_bounds") for k in range(4)]
        c0, c1, c2, c3 = (sum(w * n for w, n in zip(row, neighbours, strict=True) if w) for row in _B_SPLINE)
        ln_phi = c0 + t * (c1 + t * (c2 + t * c3))
        means = jax.ops.segment_sum(self.point_weight * jnp.exp(ln_phi), self.point_row, self.rows)
        return jnp.log10(means)

    def _shell_means(self, gsmf: MassFunction, scatter: Scatter) -> jax.Array:
        """ln φ of each shell on the convolved lattice, shape (shells, masses)."""
        gsmf, blur = unblurred(gsmf)
        # A form without parts stands for whichever one population was measured.
        split = hasattr(gsmf, "quiescent") and any(population != "all" for _, population in self.sheets)
        parts = [gsmf.star_forming, gsmf.quiescent] if split else [gsmf]  # type: ignore[attr-defined]
        phi = jnp.stack([part.density(self.log_m, self.z[:, None]) for part in parts], axis=1)
        smeared = {}
        for corrected in sorted({corrected for corrected, _ in self.sheets}):
            *early, last = mixtures(
                [*blur, *scatter.between("intrinsic", "true" if corrected else "observed")], self.z
            )
            widened = Band(_STEP, 32, 32).smear(phi, self.log_m, early)
            smeared[corrected] = _band(scatter).inside(widened, self.log_m, last)
        means = []
        for (corrected, population), operator, weights in zip(
            self.sheets, self.to_shells, self.shell_weights, strict=True
        ):
            both = smeared[corrected]
            sheet = (
                both[:, int(population == "quiescent")]
                if split and population != "all"
                else sum(jnp.unstack(both, axis=1))
            )
            at_nodes = (operator @ jnp.log(sheet + _SMALLEST_PHI)).reshape(*weights.shape[:2], -1)
            means.append(jnp.log(sum(jnp.unstack(weights * jnp.exp(at_nodes)))))
        return jnp.concatenate(means)


def _band(scatter: Scatter) -> Band:
    """Heavy tails bring galaxies up from further down."""
    gaussian = isinstance(scatter.shmr_kernel, Gaussian) and isinstance(scatter.kernel, Gaussian)
    return Band(_STEP, 38 if gaussian else 70, 28, stride=2)


def _shell_quadrature(data: Measurements, cosmo: Cosmology) -> tuple[np.ndarray, np.ndarray]:
    """Redshifts in each row's shell, and their shares of its volume; shapes (rows, nodes)."""
    widest = np.log((1 + data.z_max) / (1 + data.z_min)).max()
    nodes, weights = np.polynomial.legendre.leggauss(max(3, math.ceil(widest / 0.12)) if widest else 1)
    z = data.z_min[:, None] + (data.z_max - data.z_min)[:, None] * (nodes + 1) / 2
    weights = weights * np.asarray(cosmo.differential_volume(np.maximum(z, 1e-6).ravel())).reshape(z.shape)
    return z, weights / weights.sum(axis=1, keepdims=True)


_random_width = compiled(Scatter.ran)


def _redshift_pieces(nodes: np.ndarray, scatter: Scatter, pad: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """The lattice's redshifts: in runs over which the convolved function is smooth, and all together."""
    needed = np.unique(nodes)
    low, high = np.log1p(needed[[0, -1]])
    steps = max(6, math.ceil((high - low) / _REDSHIFT_STEP) + 1)
    if len(needed) <= steps + 2:
        return list(needed[:, None]), needed
    z = np.linspace(needed[0], needed[-1], 4001)
    width = np.asarray(_random_width(scatter, z))
    capped_from = z[np.argmax(width >= width.max())]
    ends = [low, np.log1p(capped_from), high] if z[0] + 0.01 < capped_from < z[-1] - 0.01 else [low, high]
    counts = np.maximum(3, np.ceil(np.diff(ends) / _REDSHIFT_STEP)).astype(int)
    counts[np.argmax(counts)] -= max(0, counts.sum() - steps)
    pieces = [np.expm1(np.linspace(*pair, n + 1)) for pair, n in zip(pairwise(ends), counts, strict=True)]
    z = np.unique(np.concatenate(pieces))
    return pieces, padded(z, steps + 1) if pad else z


def _interpolator(pieces: list[np.ndarray], lattice: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The matrix that takes values at the lattice's redshifts to `z`, by a cubic spline in each piece."""
    operator = np.zeros((len(z), len(lattice)))
    home = np.searchsorted([piece[0] for piece in pieces[1:]], z, side="right")
    for index, piece in enumerate(pieces):
        selector = np.eye(len(lattice))[np.searchsorted(lattice, piece)]
        if len(piece) > 1:
            selector = make_interp_spline(np.log1p(piece), selector)(np.log1p(z[home == index]))
        operator[home == index] = selector
    return operator


def _bin_quadrature(data: Measurements) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Legendre points of every mass bin, more for a wider one: their rows, masses and weights."""
    orders = 1 + np.ceil(data.bin_width / 0.21).astype(int)
    row = np.repeat(np.arange(len(data)), orders)
    node, weight = np.empty((2, len(row)))
    for order in np.unique(orders):
        rule = np.polynomial.legendre.leggauss(order)
        node[orders[row] == order], weight[orders[row] == order] = np.tile(rule, np.sum(orders == order))
    return row, data.log_mstar[row] + data.bin_width[row] * node / 2, weight / 2


def _spline_operator(size: int) -> np.ndarray:
    """From values on a uniform lattice to the size + 2 coefficients of their not-a-knot cubic B-spline."""
    system = np.zeros((size + 2, size + 2))
    for node in range(size):
        system[node, node : node + 3] = _B_SPLINE[0, :3]
    system[-2, :5] = system[-1, -5:] = (1, -4, 6, -4, 1)
    return np.linalg.inv(system)[:, :size].T
