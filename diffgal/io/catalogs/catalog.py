"""A catalogue as it was read: each row's redshift and stellar mass, beside every column as it came."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from astropy.table import Table

from diffgal.errors import InputError
from diffgal.io.columns.finder import Columns
from diffgal.io.columns.row_filter import rows_where

# What each value of `Catalog.problem` means.
PROBLEMS = ("usable", "no redshift", "no mass", "no volume")


@dataclass(frozen=True, repr=False)
class Catalog:
    """A catalogue, or a chunk of one. Every array is float64 of shape (rows,), except `problem`.

    Attributes:
        z: Redshift; NaN where `valid` is false.
        log_mstar: Observed mass, log10 Msun, Chabrier; NaN where `valid` is false.
        log_mstar_err_lo, log_mstar_err_hi: Offsets in dex, NaN where not given. The lower one is inf where
            a linear interval reaches zero, and one is 0 where the mass lies outside its interval.
        volume: Each galaxy's comoving volume, Mpc^3, or None where no column was named.
        problem: An index into `PROBLEMS`, int8. Missing and impossible values count as none.
        settings: How it was read: z_column, mass_column, mass_scale, imf, and the like.
    """

    columns: Columns
    z: np.ndarray
    log_mstar: np.ndarray
    log_mstar_err_lo: np.ndarray
    log_mstar_err_hi: np.ndarray
    volume: np.ndarray | None
    problem: np.ndarray
    settings: dict[str, Any]

    def __len__(self) -> int:
        return len(self.z)

    def __repr__(self) -> str:
        z = f" at z = {np.nanmin(self.z):g} to {np.nanmax(self.z):g}" if self.valid.any() else ""
        return f"<Catalog of {self.name}: {len(self)} rows, {self.valid.sum()} usable{z}>"

    @property
    def name(self) -> str:
        """What messages call the source."""
        return self.columns.where

    @property
    def notes(self) -> tuple[str, ...]:
        """One line for each thing that was found or assumed. `numbers` and `passing` may add to them."""
        return tuple(self.columns.notes)

    @property
    def valid(self) -> np.ndarray:
        """True for the rows that can be used."""
        return self.problem == 0

    @property
    def table(self) -> Table:
        """Every input row and column, in order and unconverted."""
        return self.columns.chunk.table

    @property
    def arrow(self) -> pa.Table:
        """The same, with blanks as nulls and arrays as lists.

        A plain text file's columns are typed chunk by chunk, so integers may give way to floats or text.
        """
        return self.columns.chunk.arrow

    @property
    def text(self) -> pa.Table | None:
        """A text file's cells as they were typed, null where empty: what to write to CSV. Else None."""
        return self.columns.chunk.text

    @property
    def description(self) -> dict[str, Any]:
        """The table's metadata, and its columns' types, units and descriptions, as `describe` gives them."""
        return self.columns.chunk.description

    def numbers(self, column: str) -> np.ndarray:
        """Any column as float64, to compute with: NaN where it is missing, and 1 and 0 for yes and no."""
        self.columns.chunk.measured.add(name := self.columns.named(column))
        values = self.columns.numbers(name)
        if np.isnan(values).all():
            with suppress(InputError):
                return self.columns.flags(name)
        return values

    def passing(self, where: str | Sequence[str] | None) -> np.ndarray:
        """True for the rows that meet every test, such as "use & z > 2". A missing value meets none."""
        return rows_where(self.columns, where)
