"""What a run found, whether it converged, and which widths the data identify."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

from diffgal.inference.likelihood.noise import NO_FIT, is_poor_fit
from diffgal.text import aligned

MAX_R_HAT = 1.01
MIN_ESS = 400
WIDENING = 3.0
"""The factor on the widths of the shape's priors, in the second run."""
QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)

# A width counts as measured if the data leave less than this share of its prior's range...
NARROW = 0.5
# ...and the wider prior on the shape moves it by fewer standard deviations than this.
_STEADY = 1.0


class Estimate(NamedTuple):
    """A parameter's `QUANTILES` and diagnostics."""

    name: str
    quantiles: tuple[float, ...]
    r_hat: float
    bulk_ess: float
    tail_ess: float


class Identification(NamedTuple):
    """What the data say about one width.

    Attributes:
        quantiles, prior_quantiles, wide_quantiles: `QUANTILES`, in dex, of the posterior, of the prior, and
            of the posterior under the wider prior on the shape (empty if that was not run).
        narrowing: The 68% range over the prior's, in the prior's normal deviates; 1 if nothing was learnt.
        direct: Whether the measurements other than mass functions would narrow it by themselves.
        allowed: For σ_SHMR, the range in which some shape, nearly free of its prior, fits about as well as
            the best (a 95% profile), within 99% of its own prior; otherwise empty.
    """

    name: str
    quantiles: tuple[float, ...]
    prior_quantiles: tuple[float, ...]
    wide_quantiles: tuple[float, ...]
    narrowing: float
    direct: bool
    allowed: tuple[float, ...] = ()

    @property
    def shift(self) -> float | None:
        """How far the median moves under the wider prior, dex."""
        return self.wide_quantiles[2] - self.quantiles[2] if self.wide_quantiles else None

    @property
    def doubt(self) -> str:
        """Why it is not identified; empty if it is."""
        if not self.direct:
            return "only the mass functions narrow it, and they can't tell it from the shape of the cut-off"
        if self.narrowing > NARROW:
            return "its interval is largely the prior's"
        if abs(self.shift or 0) > _STEADY * (self.quantiles[3] - self.quantiles[1]) / 2:
            return "it moves with the prior on the shape"
        return ""

    @property
    def identified(self) -> bool:
        return not self.doubt


@dataclass(frozen=True)
class Report:
    """The summary of a run.

    Attributes:
        restarts: How often the draws were begun again, with a shorter step, after a divergence.
        modes: How many distinct optima were probable enough to start chains in.
        chi_square: Its median over the draws, for `bins` bins.
    """

    estimates: tuple[Estimate, ...]
    widths: tuple[Identification, ...]
    chains: int
    draws: int
    divergences: int
    restarts: int
    modes: int
    chi_square: float
    bins: int

    @property
    def max_r_hat(self) -> float:
        return max(estimate.r_hat for estimate in self.estimates)

    @property
    def min_bulk_ess(self) -> float:
        return min(estimate.bulk_ess for estimate in self.estimates)

    @property
    def problems(self) -> list[str]:
        """Why the run has not converged; empty if it has."""
        problems = []
        if not self.max_r_hat < MAX_R_HAT:
            name = max(self.estimates, key=lambda estimate: estimate.r_hat).name
            remedy = "the chains may be in different modes; narrow a prior" if self.modes > 1 else "draw more"
            problems.append(f"R-hat of {name} is {self.max_r_hat:.3f}, not below {MAX_R_HAT} ({remedy})")
        if not self.min_bulk_ess >= MIN_ESS:
            name = min(self.estimates, key=lambda estimate: estimate.bulk_ess).name
            problems.append(f"bulk ESS of {name} is {self.min_bulk_ess:.0f}, under {MIN_ESS} (draw more)")
        if self.divergences:
            problems.append(
                f"{self.divergences} draws diverged (raise the target acceptance, or narrow a prior)"
            )
        if is_poor_fit(self.chi_square - len(self.estimates), self.bins, NO_FIT):
            problems.append("the model is far from the data (check the tables' units, or try another form)")
        return problems

    @property
    def converged(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        rows = [
            (
                e.name + self._mark(e.name),
                *_interval(e.quantiles),
                f"{e.r_hat:.3f}",
                f"{e.bulk_ess:.0f}",
                f"{e.tail_ess:.0f}",
            )
            for e in self.estimates
            if not e.name.startswith(("mass_offset_", "phi_offset_"))
        ]
        lines = aligned([("parameter", "median", "68%", "95%", "R-hat", "bulk ESS", "tail ESS"), *rows])
        lines.append("The shape is that of the intrinsic function, with neither σ_SHMR nor σ_ran.")
        if self.widths:
            lines += ["", *self._width_lines()]
        return "\n".join([*lines, "", *self._verdict_lines()])

    def _mark(self, parameter: str) -> str:
        """A star on a parameter of a width that is not identified at every redshift."""
        return " *" * any(parameter.startswith(w.name.partition("(")[0]) for w in self.widths if w.doubt)

    def _width_lines(self) -> list[str]:
        header = (
            "width, dex",
            "median",
            "68%",
            "95%",
            "prior's 95%",
            "share of prior",
            "shift",
            "identified",
        )
        rows = [
            (
                width.name,
                *_interval(width.quantiles),
                _interval(width.prior_quantiles)[2],
                f"{width.narrowing:.2f}",
                "-" if width.shift is None else f"{width.shift:+.3f}",
                "yes" if width.identified else "NO",
            )
            for width in self.widths
        ]
        shift = f"Shift is the median's move under a prior on the shape that is {WIDENING:g} times as wide."
        notes = [shift] if self.widths[0].wide_quantiles else []
        for doubt in dict.fromkeys(width.doubt for width in self.widths if width.doubt):
            names = ", ".join(width.name for width in self.widths if width.doubt == doubt)
            notes.append(f"* Not identified, so do not quote as measured: {names}. For each, {doubt}.")
        notes += [
            f"With the shape free to follow, any {width.name} from {width.allowed[0]:.2f} to "
            f"{width.allowed[1]:.2f} fits the data. A shape outside this form may allow more."
            for width in self.widths
            if width.allowed
        ]
        return aligned([header, *rows]) + [line for note in notes for line in textwrap.wrap(note, 100)]

    def _verdict_lines(self) -> list[str]:
        lines = [
            f"{self.chains} chains of {self.draws} draws, with {self.divergences} divergences.",
            f"Over all {len(self.estimates)} parameters, R-hat is at most {self.max_r_hat:.4f} "
            f"and bulk ESS at least {self.min_bulk_ess:.0f}.",
            f"Chi-square is {self.chi_square:.0f} for {self.bins} bins.",
        ]
        if is_poor_fit(self.chi_square - len(self.estimates), self.bins):
            lines[-1] += " The model does not describe the data, so these intervals are too narrow."
        if self.restarts:
            lines.append(
                f"Draws were begun again with a shorter step, after a divergence, {self.restarts} time(s)."
            )
        return [*lines, "Converged." if self.converged else f"NOT CONVERGED: {'; '.join(self.problems)}."]

    def to_json(self) -> dict[str, Any]:
        """Plain data that `from_json` reads."""
        tables = {name: [row._asdict() for row in getattr(self, name)] for name in ("estimates", "widths")}
        return vars(self) | tables

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Report":
        def rows(kind: Any, name: str) -> tuple[Any, ...]:
            return tuple(
                kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in row.items()})
                for row in saved[name]
            )

        tables: dict[str, Any] = {
            "estimates": rows(Estimate, "estimates"),
            "widths": rows(Identification, "widths"),
        }
        return cls(**saved | tables)


def _interval(quantiles: tuple[float, ...]) -> tuple[str, str, str]:
    lowest, low, median, high, highest = (f"{quantile:.3f}" for quantile in quantiles)
    return median, f"{low} to {high}", f"{lowest} to {highest}"
