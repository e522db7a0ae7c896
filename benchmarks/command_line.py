"""`diffgal tracks` from start to exit, against the time to import JAX."""

import os
import subprocess
import sys
import tempfile

from harness import finish, report, side_by_side


def python(*arguments, cache):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    subprocess.run(
        [sys.executable, *arguments],
        env=environment | {"XDG_CACHE_HOME": cache},
        check=True,
        capture_output=True,
    )


with tempfile.TemporaryDirectory() as kept:
    floor, warm, cold = side_by_side(
        lambda: python("-c", "import jax, equinox", cache=kept),
        lambda: python("-m", "diffgal", "tracks", cache=kept),
        lambda: python("-m", "diffgal", "tracks", cache=tempfile.mkdtemp(dir=kept)),
        repeats=3,
    )
report(
    "diffgal tracks over the import, warm cache",
    warm / floor,
    at_most=3,
    detail=f"{warm:.1f} s against {floor:.1f} s",
)
report("diffgal tracks over the import, cold cache", cold / floor, at_most=8, detail=f"{cold:.1f} s")
finish()
