"""A light cone cut into slices of redshift, whose volumes are stated or derived, and never guessed."""

import math
from dataclasses import dataclass

import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, keyword
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.numerics.redshifts import MAX_REDSHIFT

MAX_SLICES = 200

_SKY_ARCMIN2 = 4 * math.pi * (180 * 60 / math.pi) ** 2
_USUAL_EDGES = np.array([0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12, 15])
# The outermost of this many galaxies lies within about 3% of the edge of the volume that they fill.
FEWEST_GALAXIES = 30
# How far surveys differ: in their masses, dex, and then in their counts, by cosmic variance or selection.
_MASS_OFFSET, _MOST_EXCESS, _MOST_DEFICIT = 0.3, 3.0, 10.0


def survey_area(area_arcmin2: Numeric, area_deg2: Numeric) -> float | None:
    """The area in arcmin^2, from whichever was given."""
    if area_arcmin2 is not None and area_deg2 is not None:
        raise InputError(f"give only one of {keyword('area_arcmin2')} and {keyword('area_deg2')}")
    area, unit = (area_arcmin2, "arcmin2") if area_deg2 is None else (area_deg2, "deg2")
    if area is None:
        return None
    area = float(area.to_value(unit) if hasattr(area, "unit") else area) * (3600 if unit == "deg2" else 1)
    if not 0 < area <= _SKY_ARCMIN2 * 1.0001:
        raise InputError(f"an area of {area:g} arcmin^2 must be positive, and at most the whole sky")
    return area


def slice_index(z: Numeric, z_edges: Numeric) -> np.ndarray:
    """The slice that holds each redshift, or -1. A slice has its lower edge, and the last has both."""
    z, edges = np.asarray(as_float(z)), np.asarray(z_edges, dtype=float)
    if edges.ndim != 1 or len(edges) < 2 or not (np.all(np.diff(edges) > 0) and edges[0] >= 0):
        raise InputError(f"the slices' edges must be two or more rising redshifts, not {edges.tolist()}")
    inside = (z >= edges[0]) & (z <= edges[-1])
    return np.where(inside, np.searchsorted(edges[1:-1], z, "right"), -1)


def slice_volumes(
    z: Numeric, z_edges: Numeric, area_arcmin2: float, cosmo: Cosmology | None = None
) -> np.ndarray:
    """The comoving volume, Mpc^3, of the slice of a survey that holds each redshift; NaN if none does."""
    index = slice_index(z, z_edges)
    shells = np.diff(np.asarray(as_cosmology(cosmo).comoving_volume(z_edges), dtype=float))
    return np.append(shells * np.asarray(survey_area(area_arcmin2, None)) / _SKY_ARCMIN2, np.nan)[index]


class Redshifts:
    """How many galaxies lie at each redshift, to 0.0001. It takes any number, a chunk at a time."""

    _STEPS = 10_000

    def __init__(self, z: Numeric = ()) -> None:
        self._counts = np.zeros(0, int)
        self.add(np.asarray(z, float))

    def add(self, z: np.ndarray) -> None:
        """Count these in. None may be NaN or negative."""
        counts = np.bincount((z * self._STEPS).astype(int), minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts

    @property
    def span(self) -> tuple[float, float]:
        """From the first galaxy to the last."""
        filled = np.flatnonzero(self._counts)
        return int(filled[0]) / self._STEPS, int(filled[-1] + 1) / self._STEPS

    def stretches(self) -> list[np.ndarray]:
        """The steps that hold galaxies, split at each gap too long for chance or for a void."""
        filled = np.flatnonzero(self._counts)
        total, gaps = np.cumsum(self._counts[filled]), np.diff(filled)
        # The length that the nearest galaxies take up, on the gap's more crowded side.
        ends = np.searchsorted(total, [total[:-1] - FEWEST_GALAXIES + 1, total[:-1] + FEWEST_GALAXIES])
        before = np.where(total[:-1] >= FEWEST_GALAXIES, filled[:-1] - filled[ends[0]], np.inf)
        after = np.append(filled, np.inf)[ends[1]] - filled[1:]
        void = 0.1 * np.minimum(filled[-1] - filled[0], 0.3 * (self._STEPS + filled[:-1]))
        return np.split(filled, 1 + np.flatnonzero(gaps > np.maximum(np.minimum(before, after), void)))

    def slices(self) -> tuple[np.ndarray, np.ndarray]:
        """Slices' edges, and whether the galaxies fill each; or a refusal, if they don't settle that.

        A gap is a slice that is not filled. A few stray galaxies may lie in one, or beyond the ends.
        """
        edges: list[float] = []
        ends = []
        for steps in self.stretches():
            total = np.cumsum(self._counts[steps])
            if total[-1] < FEWEST_GALAXIES or (len(steps) < 10 and total[-1] < self._counts.sum() / 2):
                continue
            if len(steps) < 10:
                raise self.unsettled("most lie at a few redshifts")
            below = np.append(0, total)[np.searchsorted(steps, _USUAL_EDGES * self._STEPS)]
            inner = _USUAL_EDGES[np.minimum(below, total[-1] - below) >= FEWEST_GALAXIES]
            low, high = steps[0] / self._STEPS, (steps[-1] + 1) / self._STEPS
            edges += [low, *inner[(inner > low + 0.05) & (inner < high - 0.05)], high]
            ends.append(high)
        if not edges:
            raise self.unsettled("they are too few, or lie at a few redshifts")
        return np.array(edges), ~np.isin(edges[:-1], ends)

    def empty_share(self, edges: np.ndarray, cosmo: Cosmology) -> np.ndarray:
        """The share of each slice's volume beyond the first and last galaxies; 0 if it has few of them."""
        steps = np.clip(edges * self._STEPS, 0, len(self._counts)).astype(int)
        crowded = np.diff(np.append(0, np.cumsum(self._counts))[steps]) >= FEWEST_GALAXIES
        whole, reached = (np.diff(cosmo.comoving_volume(z)) for z in (edges, np.clip(edges, *self.span)))
        return crowded * (1 - reached / whole)

    def unsettled(self, cause: str) -> InputError:
        low, high = self.span
        return InputError(
            f"the galaxies, at z = {low:.4g} to {high:.4g}, don't show which redshifts were searched "
            f"({cause}), and the volume depends on it; give those redshifts as {keyword('z_edges')}"
        )


@dataclass(frozen=True)
class Slices:
    """A catalogue's slices. Each array but `edges` has an entry for each.

    Attributes:
        filled: False for a gap between the redshifts that were searched.
        volumes: Comoving Mpc^3; None where each galaxy has its own.
        limits: The completeness limits, log10 Msun; -inf for none.
    """

    edges: np.ndarray
    filled: np.ndarray
    volumes: np.ndarray | None
    limits: np.ndarray
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    """What is stated of a catalogue's extent. With neither area nor volumes, each galaxy has its own."""

    area: float | None
    volumes: np.ndarray | None
    edges: np.ndarray | None
    limits: np.ndarray

    @classmethod
    def of(
        cls,
        area_arcmin2: float | None,
        area_deg2: float | None,
        volume: Numeric,
        own_volumes: bool,
        z_edges: Numeric | None,
        completeness: Numeric | None,
    ) -> "Survey":
        """From the arguments of `select`, which are checked before any row is read."""
        if own_volumes + sum(given is not None for given in (area_arcmin2, area_deg2, volume)) != 1:
            names = map(keyword, ("area_arcmin2", "area_deg2", "volume", "volume_column"))
            raise InputError(f"give exactly one of {', '.join(names)}")
        edges = None if z_edges is None else np.asarray(z_edges, float)
        if edges is not None and (
            slice_index(edges, edges).size > MAX_SLICES + 1 or edges[-1] > MAX_REDSHIFT
        ):
            raise InputError(f"{keyword('z_edges')} may give {MAX_SLICES} slices, up to z = {MAX_REDSHIFT:g}")
        count, each = 1 if edges is None else len(edges) - 1, f"one for each slice of {keyword('z_edges')}"
        volume = volume.to_value("Mpc3") if hasattr(volume, "to_value") else volume
        volumes = None if volume is None else np.ravel(volume).astype(float)
        if volumes is not None and (len(volumes) != count or not np.all((volumes > 0) & (volumes < np.inf))):
            raise InputError(
                f"{keyword('volume')} needs {count} positive number(s), {each}; for a light cone, "
                f"{keyword('area_arcmin2')} finds them"
            )
        limits = np.ravel(-np.inf if completeness is None else completeness).astype(float)
        if completeness is not None and (len(limits) not in (1, count) or not np.all(abs(limits - 8) <= 5)):
            raise InputError(f"{keyword('completeness')} takes log10 Msun, such as 9.5: one value, or {each}")
        return cls(survey_area(area_arcmin2, area_deg2), volumes, edges, limits)

    def slices(self, redshifts: Redshifts, cosmo: Cosmology) -> Slices:
        """The slices as stated, or else as the galaxies' redshifts settle them."""
        (low, high), area, volumes, notes = redshifts.span, self.area, self.volumes, []
        one_epoch = area is None and high - low <= 0.15 * (1 + low) and len(redshifts.stretches()) == 1
        if self.edges is not None or one_epoch:
            edges = np.array([low, high]) if self.edges is None else self.edges
            filled = np.ones(len(edges) - 1, bool)
            if area is not None and redshifts.empty_share(edges, cosmo).max() > 0.3:
                notes.append(
                    f"the galaxies lie at z = {low:.4g} to {high:.4g} only, but all of {keyword('z_edges')} "
                    "counts as searched; if it was not, the outer slices' probabilities are too low"
                )
        elif area is None and volumes is None:
            raise redshifts.unsettled("each one's volume is of some slice")
        else:
            edges, filled = redshifts.slices()
            notes.append(f"the galaxies fill z = {edges[0]:.4g} to {edges[-1]:.4g}, so the slices end there")
            if volumes is not None:
                if not filled.all():
                    raise redshifts.unsettled("they may be of several snapshots, each with its own volume")
                shells = slice_volumes(edges[:-1], edges, 1.0, cosmo)
                volumes = volumes * shells / shells.sum()
                notes.append(
                    f"they share the volume as a light cone of {volumes[0] / shells[0]:.4g} arcmin^2"
                )
        if area is not None:
            volumes = slice_volumes(edges[:-1], edges, area, cosmo)
        return Slices(edges, filled, volumes, np.broadcast_to(self.limits, filled.shape), tuple(notes))


@np.errstate(divide="ignore", over="ignore")
def check_counts(
    gsmf: MassFunction, counts: np.ndarray, log_mstar: np.ndarray, z: np.ndarray, volumes: np.ndarray
) -> None:
    """Refuse a catalogue, most of whose galaxies are far more or far fewer than any survey would find.

    Args:
        gsmf: Of observed masses.
        counts: The number of galaxies above `log_mstar`, such as their median, in each slice that has any.
        z, volumes: Those slices' typical redshifts, and their comoving volumes in Mpc^3.
    """
    masses = log_mstar + np.array([[-_MASS_OFFSET], [0], [_MASS_OFFSET]])
    most, expected, fewest = volumes * 10 ** np.asarray(gsmf.log_n(masses, z), float)
    # The square root of a Poisson count scatters by 1/2, so these are 5σ.
    excess = np.sqrt(counts) > np.sqrt(_MOST_EXCESS * most) + 2.5
    deficit = np.sqrt(counts) < np.sqrt(fewest / _MOST_DEFICIT) - 2.5
    for wrong in (excess, deficit):
        if counts[wrong].sum() > counts.sum() / 2:
            at = np.argmax(counts * wrong)
            raise InputError(
                f"{counts[at]:.0f} galaxies lie above log M* = {log_mstar[at]:.2f} near z = {z[at]:.2f}, "
                f"where the mass function has {expected[at]:.3g} in that volume; check the area or volume, "
                f"its unit, the masses and the cuts, or insist with {keyword('force', True)}"
            )
