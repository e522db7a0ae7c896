"""The look that all figures share: journal-sized, safe for colour-blind readers, and free of LaTeX."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.suffixes import FIGURE_SUFFIXES

# Okabe & Ito's palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")

LOG_MSTAR = r"$\log_{10}\,M_*\ [\mathrm{M}_\odot]$"
LOG_MHALO = r"$\log_{10}\,M_\mathrm{vir}\ [\mathrm{M}_\odot]$"
LOG_PHI = r"$\log_{10}\,\phi\ [\mathrm{Mpc}^{-3}\,\mathrm{dex}^{-1}]$"
LOG_N = r"$\log_{10}\,n(>M)\ [\mathrm{Mpc}^{-3}]$"
REDSHIFT = "redshift $z$"

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.usetex": False,
    "xtick.direction": "in",
    "xtick.minor.visible": True,
    "xtick.top": True,
    "ytick.direction": "in",
    "ytick.minor.visible": True,
    "ytick.right": True,
}


def paper_style() -> AbstractContextManager[None]:
    """A context in which to build a figure."""
    return mpl.rc_context(_SETTINGS)


def use_paper_style() -> None:
    """Give this look to every later figure, as in a notebook."""
    mpl.rcParams.update(_SETTINGS)


def plain_text(text: str) -> str:
    """Users' text, escaped so that matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    check_output(Path(path), FIGURE_SUFFIXES)
    with paper_style(), atomic_path(Path(path)) as scratch:
        figure.savefig(scratch)
