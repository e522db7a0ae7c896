"""The halo mass function of a new cosmology, on 256 masses and 64 redshifts, against three peers.

The peers count at 200 times the mean density, since their tables do not all reach the virial value.
"""

import itertools
import warnings

import numpy as np
import pyccl
from astropy.cosmology import FlatLambdaCDM
from colossus.cosmology import cosmology
from colossus.lss import mass_function
from harness import finish, report, side_by_side
from hmf import MassFunction

import diffgal as dg

warnings.simplefilter("ignore")
LOG_M, Z, H = np.linspace(8, 15.65, 256), np.linspace(0, 8, 64), 0.678
fresh = (0.3 + 1e-4 * step for step in itertools.count())


def ours():
    return dg.HaloMassFunction(dg.Cosmology(next(fresh))).log_phi(LOG_M[:, None], Z)


def with_colossus():
    parameters = {"flat": True, "H0": 100 * H, "Om0": next(fresh), "Ob0": 0.048, "sigma8": 0.823, "ns": 0.96}
    cosmology.setCosmology("new", parameters | {"persistence": "", "relspecies": False})
    return [
        mass_function.massFunction(10**LOG_M * H, z, mdef="200m", model="tinker08", q_out="dndlnM") for z in Z
    ]


ccl_fit = pyccl.halos.MassFuncTinker08(mass_def="200m")


def with_ccl():
    cosmo = pyccl.Cosmology(
        Omega_c=next(fresh) - 0.048,
        Omega_b=0.048,
        h=H,
        n_s=0.96,
        sigma8=0.823,
        transfer_function="eisenstein_hu",
        matter_power_spectrum="linear",
    )
    return [ccl_fit(cosmo, 10**LOG_M, 1 / (1 + z)) for z in Z]


hmf_model = MassFunction(
    Mmin=8,
    Mmax=15.67,
    dlog10m=0.03,
    hmf_model="Tinker08",
    mdef_model="SOMean",
    transfer_model="EH_BAO",
    cosmo_model=FlatLambdaCDM(100 * H, 0.3, Ob0=0.048, Tcmb0=2.7255, name="start"),
)


def with_hmf():
    hmf_model.update(cosmo_params={"Om0": next(fresh)})
    return [(hmf_model.update(z=z), hmf_model.dndlog10m)[1] for z in Z]


fast, *peers = side_by_side(ours, with_colossus, with_ccl, with_hmf)
detail = f"{1e3 * fast:.2f} ms; colossus, CCL and hmf take {', '.join(f'{1e3 * t:.0f}' for t in peers)} ms"
report("halo mass function, times the fastest peer", min(peers) / fast, at_least=30, detail=detail)
finish()
