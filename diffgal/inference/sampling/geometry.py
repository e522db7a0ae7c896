"""The coordinates in which chains move.

Mass functions fix the cut-off as it is observed, so β, the characteristic masses and the scatter's widths
trade against each other along curved ridges, which no dense metric can straighten. Two shears do. A shear
keeps volume, so the posterior stays as it is, however well or badly they are fitted.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from diffgal.inference.parameters.space import ParameterSpace
from diffgal.numerics.arrays import Numeric

# The power with which each parameter widens the observed cut-off.
_WIDENING = {"sigma_shmr": 1, "sigma_ran_0": 1, "sigma_ran": 1, "cutoff_blur": 1, "beta": -1}
# The Gaussian, in dex, that softens a cut-off as much as exp(-x) does; it depends on the masses measured.
_SCHECHTER_WIDTHS = (0.15, 0.2, 0.27, 0.35, 0.5)
# 0.25 weighs draws and gradients alike, and 0.5 takes the draws alone. Leaning to them helps skewed
# parameters, which mix slowest; 0.4 already shortens the step too much.
_POWER = 0.34


class Cutoff(NamedTuple):
    """A shear after which the observed width of the cut-off, a sum in quadrature, is linear in the position.

    Attributes:
        slopes: Of the logarithm of each part of that width; zero for other parameters. Shape (free,).
        shares: Of each part in its square, at `centre`.
    """

    centre: np.ndarray
    slopes: np.ndarray
    shares: np.ndarray
    direction: np.ndarray

    def curl(self, position: Numeric) -> Numeric:
        """By how much the width's logarithm exceeds its tangent, times the step that scales all its parts."""
        xp = position.__array_namespace__()
        logs = (position - self.centre) * self.slopes
        growth = xp.log1p(xp.sum(self.shares * xp.expm1(2 * logs), axis=-1, keepdims=True)) / 2
        return (growth - xp.sum(self.shares * logs, axis=-1, keepdims=True)) * self.direction

    def pull_back(self, position: np.ndarray, gradient: np.ndarray, sign: int) -> np.ndarray:
        """The gradient before the shear `position + sign * curl(position)`, from that after it."""
        parts = self.shares * np.exp(2 * (position - self.centre) * self.slopes)
        shares = parts / np.maximum(parts.sum(axis=-1, keepdims=True), 1e-300)
        return gradient + sign * (gradient @ self.direction)[..., None] * (shares - self.shares) * self.slopes


class Geometry(NamedTuple):
    """A bijection from the sampler's points, which are nearly unit normal, to positions.

    Attributes:
        centre, steps: The linear part, shapes (free,) and (free, free).
        bends: The second shear: how the later coordinates follow products of the few leading ones, shape
            (free, leading, leading).
    """

    cutoff: Cutoff
    centre: np.ndarray
    steps: np.ndarray
    bends: np.ndarray

    def _bend(self, point: Numeric) -> Numeric:
        leading = point[..., None, : self.bends.shape[1]]
        return (self.bends * leading[..., None] * leading[..., None, :]).sum(axis=(-2, -1))

    def position(self, point: Numeric) -> Numeric:
        """The positions of points, both of shape (..., free)."""
        straight = self.centre + (point + self._bend(point)) @ self.steps.T
        return straight - self.cutoff.curl(straight)

    def point(self, position: np.ndarray) -> np.ndarray:
        """The inverse of `position`."""
        bent = (position + self.cutoff.curl(position) - self.centre) @ np.linalg.inv(self.steps).T
        return bent - self._bend(bent)

    def position_gradient(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """A gradient with respect to a point, as one with respect to its position."""
        count, gradient = self.bends.shape[1], gradient.copy()
        gradient[..., :count] -= 2 * np.einsum(
            "...f,fij,...j->...i", gradient, self.bends, point[..., :count]
        )
        return self.cutoff.pull_back(self.position(point), gradient @ np.linalg.inv(self.steps), +1)


def _leading(space: ParameterSpace) -> np.ndarray:
    return space.has_role("scatter") | np.isin(space.names, list(_WIDENING))


def linear_geometry(space: ParameterSpace, centre: np.ndarray, steps: np.ndarray) -> Geometry:
    """Coordinates with no shear yet, in arrays of the shapes that `learn_geometry` returns."""
    count, zeros = int(_leading(space).sum()), np.zeros_like(centre)
    return Geometry(Cutoff(zeros, zeros, zeros, zeros), centre, steps, np.zeros((len(centre), count, count)))


def learn_geometry(
    space: ParameterSpace, positions: np.ndarray, gradients: np.ndarray, old: Geometry
) -> Geometry:
    """The coordinates that best fit draws of the posterior and the loss's gradients, shapes (draws, free)."""
    fits = [
        _fit(cutoff, positions, gradients, old.steps, _leading(space))
        for cutoff in _cutoffs(space, positions)
    ]
    return min(fits, key=lambda fit: fit[0])[1]


def _cutoffs(space: ParameterSpace, positions: np.ndarray) -> list[Cutoff]:
    """No shear, and one for each width that exp(-x) might have."""
    centre, spread = positions.mean(axis=0), positions.std(axis=0) + 1e-6
    low, middle, high = space.at(centre + np.outer([-1, 0, 1], spread))
    powers = np.array([_WIDENING.get(name, 0) for name in space.names]) * (low > 0)
    swing = np.log(np.where(powers != 0, high / np.where(powers != 0, low, 1), 1)) / 2
    # A part that other data pin down can't give way to the rest.
    loose = swing > 0.25 * swing.max(initial=1e-3)
    cutoffs = [Cutoff(*np.zeros((4, len(centre))))]
    if loose.sum() > 1:
        slopes = np.where(loose, powers * swing / spread, 0.0)
        for width in _SCHECHTER_WIDTHS:
            parts = loose * np.where(powers < 0, width / np.where(loose, middle, 1), middle) ** 2
            cutoffs.append(Cutoff(centre, slopes, parts / parts.sum(), loose / np.where(loose, slopes, 1)))
    return cutoffs


def _fit(
    cutoff: Cutoff, positions: np.ndarray, gradients: np.ndarray, steps: np.ndarray, leading: np.ndarray
) -> tuple[float, Geometry]:
    """The geometry with this first shear, after a score: least where the posterior is a unit normal."""
    straight = positions + cutoff.curl(positions)
    gradients = cutoff.pull_back(straight, gradients, -1)
    centre, count = straight.mean(axis=0), int(leading.sum())

    def whitened() -> tuple[np.ndarray, np.ndarray]:
        return (straight - centre) @ np.linalg.inv(steps).T, gradients @ steps

    steps = steps @ np.linalg.cholesky(_matched_covariance(*whitened()))
    # Turn the axes so that the first few alone move the leading parameters.
    if count:
        turn, triangle = linalg.qr(steps[leading].T)
        # Rounding decides LAPACK's signs, and would then decide the draws.
        turn[:, :count] *= np.sign(np.diag(triangle))
        steps = steps @ turn
    draws, pulls = whitened()
    bends = np.zeros((len(centre), count, count))
    if count < len(centre):
        leaders, followers = np.split(draws, [count], axis=1)
        products = (leaders[:, :, None] * leaders[:, None, :]).reshape(len(draws), -1)
        features = np.column_stack([np.ones(len(draws)), leaders, products])
        regress = np.linalg.solve(features.T @ features + 20 * np.eye(features.shape[1]), features.T)
        covariance = np.eye(followers.shape[1])
        for _ in range(3):
            # A Newton step takes each draw to the ridge, so the regression has little noise to average.
            ridge = regress @ (followers - pulls[:, count:] @ covariance)
            covariance = _matched_covariance(followers - features @ ridge, pulls[:, count:])
        root, across = np.linalg.cholesky(covariance), steps[:, count:]
        bends[count:] = linalg.solve_triangular(root, ridge[1 + count :].T, lower=True).reshape(
            bends[count:].shape
        )
        centre = centre + across @ ridge[0]
        steps = np.hstack([steps[:, :count] + across @ ridge[1 : 1 + count].T, across @ root])
        draws, pulls = whitened()
        pulls[:, :count] += 2 * np.einsum("nf,fij,nj->ni", pulls, bends, draws[:, :count])
    score = float(np.mean(np.sum(pulls**2, axis=1)) + np.mean(np.sum(draws[:, :count] ** 2, axis=1)))
    return score, Geometry(cutoff, centre, steps, bends)


def _matched_covariance(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """A weighted geometric mean of the draws' covariance and the inverse of the gradients'.

    For a normal posterior it is good from few draws, since most of their sampling noise cancels.
    """
    # A few imagined draws of a unit normal keep both matrices invertible.
    spread, stiffness = (
        (len(x) * np.atleast_2d(np.cov(x.T)) + 3 * np.eye(x.shape[1])) / (len(x) + 3)
        for x in (draws, gradients)
    )
    root = np.linalg.cholesky(stiffness)
    values, vectors = np.linalg.eigh(root.T @ spread @ root)
    half = linalg.solve_triangular(root.T, vectors * values**_POWER)
    return half @ half.T


def as_arrays(geometry: Geometry) -> dict[str, np.ndarray]:
    """The geometry as a flat dictionary, whose entries `from_arrays` finds among others."""
    return {f"geometry_{name}": np.array(part) for name, part in geometry._asdict().items()}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Geometry:
    cutoff, *others = (arrays[f"geometry_{name}"] for name in Geometry._fields)
    return Geometry(Cutoff(*cutoff), *others)
