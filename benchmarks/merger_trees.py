"""How well each link predicts true progenitors and descendants: the scores of docs/links.md.

python benchmarks/merger_trees.py [FOLDER OF TREES]
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import trees
from harness import finish, report

import diffgal as dg
from diffgal.halos.spread import HistorySpread
from diffgal.populations import selections, weighted


def score_masses(illustris, halo):
    torrey = dg.SimulationLink("illustris")
    print("Mean K-S distance from the true ranks in Illustris-1\n\nProgenitors from z0 = 0 (fitted)")
    samples = illustris.samples(trees.FROM_TODAY)
    for name, found, published in (
        ("constant", trees.distances_of_median(dg.ConstantLink(), samples), 0.585),
        ("evolving", trees.distances_of_median(torrey, samples), 0.351),
        ("Torrey's probabilistic", trees.distances(torrey, samples), 0.083),
    ):
        report(name, found.mean(), at_least=published - 0.002, at_most=published + 0.002)
    report("halo", trees.distances(halo, samples).mean(), at_most=0.07)
    for name, link in (
        ("halo, with Illustris's mass function", dg.HaloLink(illustris.cosmo, "illustris")),
        ("halo, in the default cosmology", dg.HaloLink()),
    ):
        report(name, trees.distances(link, samples).mean(), at_most=0.07)
    report("halo, by concentration", trees.distances(dg.HaloLink(spread="concentration"), samples).mean())

    for title, pairs in (
        ("Progenitors from z0 = 1 to z = 2 and 2.9 (not fitted)", ((1, 2), (1, 2.9))),
        ("Descendants, from z0 = 1 and 2 to z = 0 and from 2 to 1 (not fitted)", ((1, 0), (2, 0), (2, 1))),
    ):
        print(f"\n{title}")
        samples = illustris.samples(pairs)
        report("constant", trees.distances_of_median(dg.ConstantLink(), samples).mean())
        if samples[0].z < samples[0].z0:
            # The rarest galaxies are beyond Torrey's fit.
            found = trees.distances(torrey, samples)
            fitted = ~np.isnan(found)
            ours = trees.distances(halo, samples)[fitted].mean()
            same = f"in {fitted.sum()} of {len(found)} samples; halo {ours:.3f}"
            report("Torrey's probabilistic", found[fitted].mean(), detail=same)
        report("halo", trees.distances(halo, samples).mean())


def score_star_formation(illustris, halo, folder):
    """The snapshots have rates only at z <= 1, and only above 10^10.3 Msun, so the targets are massive."""
    print("\nStar formation rates of progenitors at z = 0.5 and 1: K-S distance, and recovery fraction")
    with np.load(folder / "illustris1_snapshots.npz") as archive:
        snapshots = dict(archive)
    branches, volume = illustris.branches, float(snapshots["volume_Mpc3"])
    today = branches["logmstar_cat"][:, 0]
    scores = {}
    for z, (low, high) in itertools.product((0.5, 1.0), ((10.9, 11.1), (11.1, 11.4))):
        rows = np.flatnonzero(np.abs(snapshots["z"] - z) < 0.01)
        log_mstar, rate = snapshots["logmstar_cat"][rows], snapshots["sfr"][rows]
        targets = np.flatnonzero((today >= low) & (today < high))
        is_true = np.isin(snapshots["branch_index"][rows], targets)
        z_true = float(snapshots["z"][rows[0]])
        given = {"volume": volume, "gsmf": illustris.gsmf}
        spread = (log_mstar[:, None], z_true, np.quantile(today[targets], (np.arange(32) + 0.5) / 32))
        middle = (log_mstar, z_true, np.median(today[targets]))
        torrey = dg.SimulationLink()
        for name, weights in (
            ("constant", selections.constant_bin(*middle, count=len(targets), **given)),
            ("evolving", selections.evolving_bin(*middle, count=len(targets), link=torrey, **given)),
            ("Torrey's probabilistic", selections.probabilistic(*spread, link=torrey, **given).mean(axis=1)),
            ("halo", selections.probabilistic(*spread, link=halo, **given).mean(axis=1)),
        ):
            distance = weighted.ks_distance(rate, rate[is_true], weights)
            scores.setdefault(name, []).append((distance, weighted.recovery_fraction(weights, is_true)))
    for name, pairs in scores.items():
        distance, recovered = np.mean(pairs, axis=0)
        report(name, distance, detail=f"recovers {recovered:.2f}")


def score_other_simulations(halo, folder):
    print("\nMean K-S distance from Torrey's fit to Millennium (not fitted)")
    log_n0, z = (axis.reshape(-1, 1) for axis in np.meshgrid([-2, -2.5, -3, -3.5, -4], [0.5, 1, 2, 3]))
    log_n = np.linspace(-7, 0, 701)
    millennium = dg.SimulationLink("millennium").cdf(log_n, log_n0, z)
    for name, link in (("Torrey's fit to Illustris", dg.SimulationLink("illustris")), ("halo", halo)):
        report(name, float(np.abs(link.cdf(log_n, log_n0, z) - millennium).max(axis=1).mean()))

    print("\nHaloes: the link's scatter of log M over the simulation's (mean, and range)")
    of_halos = {"sigma_shmr": 0.0, "spread": HistorySpread(merger_boost=1.0, merger_delay=1.0)}
    for title, late in (("z0 = 0, 1 and 2 (fitted)", (0, 1, 2)), ("z0 = 3 and 4 (not fitted)", (3, 4))):
        bins = trees.HaloBins(late, folder)
        growth = trees.halo_growth(dg.HaloLink(bins.cosmo, **of_halos), bins.log_mhalo0, bins.z, bins.z0)
        # Over shorter steps, a sixth of the haloes have not grown at all.
        ratios = ((growth[:, 1] - growth[:, 3]) / (bins.growth[:, 1] - bins.growth[:, 3]))[bins.z > 0.4]
        misses = np.sqrt(np.mean((growth[:, 2] - bins.growth[:, 2]) ** 2))
        detail = f"{ratios.min():.2f} to {ratios.max():.2f}; medians off by {misses:.3f} dex rms"
        report(f"TNG100, {title}", ratios.mean(), detail=detail)
    for name, title in (("nbody", "Bolshoi-Planck and MDPL2 (trend fitted)"), ("tng", "TNG (not fitted)")):
        log_mhalo0, z, deviation = trees.smoothed_histories(name, folder)
        ratios = trees.halo_deviation(dg.HaloLink(**of_halos), log_mhalo0, z) / deviation
        report(f"smoothed {title}", ratios.mean(), detail=f"{ratios.min():.2f} to {ratios.max():.2f}")


def score_survival():
    print("\nSurvival for -6 <= log n <= -1, between every pair of ten redshifts up to 10")
    link, log_n = dg.HaloLink(), np.linspace(-6, -1, 21)
    pairs = list(itertools.combinations((0, 0.3, 1, 2, 3, 4, 6, 8, 9.5, 10), 2))
    counted = np.array([trees.implied_survival(link, late, early, log_n) for late, early in pairs])
    stated = np.array([link.survival(log_n, late, early) for late, early in pairs])
    report("largest, by counting pairs", counted.max(), at_most=1.02)
    report("largest departure of that from link.survival", np.abs(counted - stated).max(), at_most=0.02)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else trees.DEFAULT_FOLDER
    if folder.is_dir():
        illustris = trees.Illustris(folder)
        halo = dg.HaloLink(illustris.cosmo)
        score_masses(illustris, halo)
        score_star_formation(illustris, halo, folder)
        score_other_simulations(halo, folder)
    else:
        print(f"skipped the scores: there are no merger trees in {folder}", file=sys.stderr)
    score_survival()
    finish()
