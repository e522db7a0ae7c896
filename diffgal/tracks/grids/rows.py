"""Tracks as a table, with a row for each link, model, mass and redshift."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.text import aligned
from diffgal.tracks.grids.compute import FLAGS, VARIABLES
from diffgal.tracks.grids.ensemble import Ensemble
from diffgal.tracks.grids.grid import Grid
from diffgal.tracks.grids.settings import describe

# The central 95% and 68% of the draws.
BAND = (0.025, 0.16, 0.84, 0.975)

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
        ensembles: Mapping[tuple[str, str], Ensemble],
        log_mstar0: np.ndarray,
        z: np.ndarray,
        variables: Sequence[str],
        levels: Sequence[float],
        settings: Mapping[str, Any],
    ) -> "TrackRows":
        """Compute the tracks of each (link, mass function) by name. Those of draws give quantiles."""
        swept = tuple(dict.fromkeys(name for ensemble in ensembles.values() for name in ensemble.swept))
        parts, own = [], {}
        for (link, gsmf), ensemble in ensembles.items():
            grid = Grid.of(ensemble.central(), log_mstar0, z, variables)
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
            own[link] = describe(ensemble) | {"link": link, "gsmf": gsmf}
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
            len(z),
            swept,
            tuple(levels) if "draws" in shared else (),
            shared | dict(settings) | ({"links": apart} if len(own) > 1 else {}),
            {link: ensemble.link.domain for (link, _), ensemble in ensembles.items()},
        )

    def __len__(self) -> int:
        return len(self.columns["z"])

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


def _cell(name: str, value: Any) -> str:
    if name in (*FLAGS, "link", "kind"):
        return str(value)
    if name in ("growth_rate", "efficiency"):
        return f"{value:#.3g}".removesuffix(".")
    return f"{value:.3f}" if name in VARIABLES or name.startswith("log_mstar_p") else f"{value:g}"
