"""Tracks as a table, with a row for each link, model, mass and redshift."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError, keyword, known_name
from diffgal.flags import Flag, flags_among
from diffgal.links import LINKS
from diffgal.numerics.arrays import Numeric
from diffgal.text import aligned
from diffgal.tracks.grids.compute import FLAGS, POPULATION_VARIABLES, VARIABLES
from diffgal.tracks.grids.ensemble import SCATTERS, Ensemble, make_ensemble
from diffgal.tracks.grids.grid import Grid
from diffgal.tracks.grids.settings import describe
from diffgal.tracks.grids.store import size_in_words

# The central 95% and 68% of the draws.
BAND = (0.025, 0.16, 0.84, 0.975)

MAX_ROWS = 10**7

_OF_MEDIANS = ("log_n", "log_mhalo", "growth_rate", "efficiency")
_OF_POPULATIONS = (*POPULATION_VARIABLES, "log_n", "log_mhalo", "efficiency")
_LABELS = VARIABLES | {
    "link": ("", "how ranks evolve"),
    "kind": ("", "which stellar mass: intrinsic, true or observed"),
    "log_mstar0": ("dex(solMass)", "stellar mass at z0"),
    "z": ("", "redshift"),
}


def quantile_name(level: float) -> str:
    """The column of a quantile of `log_mstar`, such as log_mstar_p16 or log_mstar_p2_5."""
    return f"log_mstar_p{100 * level:g}".replace(".", "_")


@dataclass(frozen=True)
class TrackRows:
    """Columns of one length, in which z runs fastest.

    Attributes:
        redshifts: The rows of one track.
        swept: The columns that hold swept parameters; NaN for a link that one does not concern.
        levels: The quantiles of `log_mstar` over the draws of a fit or a posterior, if there are any.
        settings: Those that all links share, and under "links" each one's own.
        domains: Where each link has a value, in words.
    """

    columns: dict[str, np.ndarray]
    redshifts: int
    swept: tuple[str, ...]
    levels: tuple[float, ...]
    settings: dict[str, Any]
    domains: dict[str, str]

    @classmethod
    def of(
        cls,
        ensembles: Mapping[str, tuple[Ensemble, dict[str, Any]]],
        log_mstar0: Numeric,
        z: Numeric,
        variables: Sequence[str] | None,
        levels: Sequence[float],
    ) -> "TrackRows":
        """Compute the tracks of each link by name, with its settings. Those of draws give quantiles."""
        swept = tuple(dict.fromkeys(name for ensemble, _ in ensembles.values() for name in ensemble.swept))
        parts, own = [], {}
        for link, (ensemble, settings) in ensembles.items():
            usual = _OF_POPULATIONS if ensemble.of_populations else _OF_MEDIANS
            grid = Grid.of(
                ensemble.central(), log_mstar0, z, [*(usual if variables is None else variables), "flags"]
            )
            axes = dict(zip(grid.layout.axes, np.ix_(*grid.layout.axes.values()), strict=True))
            part: dict[str, Any] = {"link": link, "kind": ensemble.kind}
            part |= {name: axes.get(name, np.nan) for name in swept}
            part |= {"log_mstar0": axes["mass"], "z": axes["z"]} | grid.arrays(None)
            if ensemble.draws or tuple(levels) != BAND:
                band = Grid.of(ensemble, log_mstar0, z, ["log_mstar"], levels).arrays(None)["log_mstar"]
                part |= dict(zip(map(quantile_name, levels), np.moveaxis(band, -3, 0), strict=True))
            parts.append(
                {
                    name: np.broadcast_to(values, grid.layout.shape).reshape(-1)
                    for name, values in part.items()
                }
            )
            own[link] = describe(ensemble) | settings | {"link": link}
        first = next(iter(own.values()))
        shared = {
            key: value for key, value in first.items() if all(each.get(key) == value for each in own.values())
        }
        apart = {link: {key: each[key] for key in each if key not in shared} for link, each in own.items()}
        # A lone part's constant columns stay views of one value.
        columns = (
            parts[0] if len(parts) == 1 else {n: np.concatenate([p[n] for p in parts]) for n in parts[0]}
        )
        return cls(
            columns,
            np.size(z),
            swept,
            tuple(levels) if "draws" in shared else (),
            shared | ({"links": apart} if len(own) > 1 else {}),
            {link: ensemble.link.domain for link, (ensemble, _) in ensembles.items()},
        )

    def __len__(self) -> int:
        return len(self.columns["z"])

    def __repr__(self) -> str:
        return f"TrackRows({len(self)} rows: {', '.join(self.columns)})"

    def explain_gaps(self, note: Callable[[str], None]) -> None:
        """Say why rows are NaN, and refuse a result that has no others."""
        valid = self.columns["valid"]
        for link in np.unique(self.columns["link"][~valid]):
            gaps = np.flatnonzero(~valid & (self.columns["link"] == link))
            mass, z = (self.columns[name][gaps[0]] for name in ("log_mstar0", "z"))
            message = (
                f"the {link} link has no value in {len(gaps)} row(s), such as log_mstar0 = {mass:g} at "
                f"z = {z:g}; it needs {self.domains[link]}, and a rank that galaxies and haloes have"
            )
            if not valid.any():
                raise InputError(message)
            note(message)

    def text(self, shown: Callable[[np.ndarray], np.ndarray] | None = None) -> str:
        """Aligned columns under comments, for the redshifts that are `shown`."""
        rows = shown(self.columns["z"]) if shown else slice(None)
        hidden = () if "links" in self.settings else ("link", "kind")
        cells = [
            [name, *(_cell(name, value) for value in values[rows].tolist())]
            for name, values in self.columns.items()
            if name not in hidden
        ]
        each = [self.settings | own for own in self.settings.get("links", {"": {}}).values()]
        start = f" from z0 = {self.settings['z0']:g}" if "z0" in self.settings else ""
        comments = [f"{s['link']} link on {s['gsmf']!r}{start}, in {s['kind']} stellar masses" for s in each]
        comments.append("masses in log10 Msun, log_n in log10 Mpc^-3, growth_rate in Msun/yr")
        if "survival" in self.columns:
            comments.append(
                "log_mstar_lo, _hi: the central 68% of the galaxies; survival: the share not yet merged"
            )
        comments += flags_among(self.columns["flags"][rows]).meanings
        if self.levels:
            comments.append(
                "log_mstar_p*: percentiles of the median track over the draws, not the galaxies' spread"
            )
        return "\n".join([*(f"# {line}" for line in comments), *aligned(list(zip(*cells, strict=True)))])

    def write(self, path: Path) -> None:
        """Write ECSV, CSV or FITS, with units and settings."""
        from astropy.table import Column, Table

        from diffgal.io.table_stream import table_writer

        labels = _LABELS | {
            quantile_name(level): ("dex(solMass)", f"quantile {level:g} of the median track over the draws")
            for level in self.levels
        }
        with table_writer(path) as writer:
            for start in range(0, len(self), 10**6):
                chunk = Table(meta=self.settings)
                for name, values in self.columns.items():
                    unit, description = labels.get(name, ("", None))
                    chunk[name] = Column(
                        values[start : start + 10**6], unit=unit or None, description=description, copy=False
                    )
                writer.write(chunk)


def track_table(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    *,
    links: Sequence[str] = ("halo",),
    mass: str | None = None,
    sweep: Mapping[str, Numeric] | None = None,
    draws: int | None = None,
    seed: int = 0,
    quantiles: Sequence[float] = BAND,
    variables: Sequence[str] | None = None,
    **model: Any,
) -> TrackRows:
    """What `diffgal tracks` prints, writes and draws: a row for each link, model, mass and redshift.

    Args:
        links: Their names. A parameter of `sweep` applies to those that it concerns.
        draws, quantiles: Of a fit or a posterior, for bands; by default 200 for intrinsic masses.
        mass, sweep, seed, variables, **model: As for `track_grid`.
    """
    names = dict.fromkeys(known_name(name, LINKS, "link") for name in links or [""])
    owners = {"slope": "slope"} | (dict.fromkeys(SCATTERS, "halo") if mass is None else {})
    ensembles = {}
    for link in names:
        own = {
            key: x
            for key, x in (sweep or {}).items()
            if owners.get(key) == link or owners.get(key) not in names
        }
        ensembles[link] = make_ensemble(z, z0, mass, own, draws, seed, link=link, **model)
    rows = (
        np.size(log_mstar0) * np.size(z) * sum(math.prod(each.sweep_shape) for each, _ in ensembles.values())
    )
    if rows > MAX_ROWS:
        raise InputError(
            f"{rows:.3g} rows (about {size_in_words(100 * rows)}) are over the limit of {MAX_ROWS:.0e} for a "
            f"table; write a grid, with {keyword('path', 'grid.zarr', flag='-o')}"
        )
    return TrackRows.of(ensembles, log_mstar0, z, variables, quantiles)


def _cell(name: str, value: Any) -> str:
    if name == "flags":
        return Flag(value).label or "-"
    if name in (*FLAGS, "link", "kind"):
        return str(value)
    if name in ("growth_rate", "efficiency"):
        return f"{value:#.3g}".removesuffix(".")
    return f"{value:.3f}" if name in VARIABLES or name.startswith("log_mstar_p") else f"{value:g}"
