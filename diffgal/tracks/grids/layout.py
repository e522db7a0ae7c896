"""A grid's axes, and the blocks that it is cut into."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffgal.mass_functions.base import STELLAR_MASSES

BLOCK_POINTS = 1 << 22

# Every redshift of every model has its own row in several tables, which costs as this many masses would.
ROW_COST = 8 * STELLAR_MASSES.count


def _even(length: int, most: int) -> int:
    """The size of the fewest equal blocks, each at most `most`, that cover a length."""
    return -(-length // -(-length // max(most, 1)))


@dataclass(frozen=True)
class Layout:
    """Axes, from the slowest: the sweeps, then "draw" or "quantile" if any, then "mass" and "z".

    Attributes:
        block: Each block's size along each axis. It does not depend on the devices, so neither do results.
    """

    axes: dict[str, np.ndarray]
    block: tuple[int, ...]

    @classmethod
    def of(cls, axes: dict[str, np.ndarray], reduced_draws: int, points: int) -> "Layout":
        """Cut the axes into blocks of about this many points, counting the draws behind any quantile."""
        *leading, masses, redshifts = map(len, axes.values())
        if reduced_draws:
            # Tables are by redshift, so many masses at a few redshifts build none of them twice.
            share = points // reduced_draws
            mass_block = _even(masses, share)
            z_block = _even(redshifts, min(256, share // mass_block))
            return cls(axes, (*[1] * (len(leading) - 1), leading[-1], mass_block, z_block))
        z_block = _even(redshifts, min(256, points))
        block = [_even(masses, points // z_block), z_block]
        room = points // (z_block * max(block[0], ROW_COST))
        for length in reversed(leading):
            block.insert(0, _even(length, room))
            room //= length
        return cls(axes, tuple(block))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def regions(self) -> Iterator[tuple[slice, ...]]:
        """Where each block lies, in the order of their numbers."""
        cuts = (
            [slice(start, min(start + size, length)) for start in range(0, length, size)]
            for length, size in zip(self.shape, self.block, strict=True)
        )
        return itertools.product(*cuts)
