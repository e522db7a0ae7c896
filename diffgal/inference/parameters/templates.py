"""Any Equinox module as a set of named numbers, and as JSON that holds no code."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.calibration import Calibration
from diffgal.errors import InputError


@dataclass(frozen=True)
class Template:
    """A module taken apart. Each number is named by its path, such as `log_mc_p1` or `values_0_3`.

    Templates that differ only in their numbers are equal, so that one compiled program serves them all.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]
    numbers: tuple[float, ...] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, module: eqx.Module) -> "Template":
        leaves, structure = jax.tree.flatten_with_path(module)
        numbers = {}
        for path, leaf in leaves:
            stem = jax.tree_util.keystr(path, simple=True, separator="_")
            if not eqx.is_array_like(leaf):
                raise InputError(f"{type(module).__name__}.{stem} is not a number; make it a static field")
            for index, number in np.ndenumerate(np.asarray(leaf, float)):
                numbers["_".join([stem, *map(str, index)])] = float(number)
        shapes = tuple(np.shape(leaf) for _, leaf in leaves)
        return cls(structure, shapes, tuple(numbers), tuple(numbers.values()))

    def build(self, values: Mapping[str, Any] | None = None) -> Any:
        """The module with these values, by name; by default as it was given."""
        numbers = iter(self.numbers if values is None else [values[name] for name in self.names])
        library = np if values is None else jnp
        return self.structure.unflatten(
            library.asarray([next(numbers) for _ in range(math.prod(shape))]).reshape(shape)
            for shape in self.shapes
        )


def encode(node: Any) -> Any:
    """A module of this library as plain JSON data."""
    if isinstance(node, eqx.Module | Calibration) and type(node).__module__.startswith("diffgal."):
        fields = {field.name: encode(getattr(node, field.name)) for field in dataclasses.fields(node)}
        return {"class": type(node).__name__, **fields}
    if isinstance(node, tuple):
        return [encode(item) for item in node]
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        return {"array": np.asarray(node).tolist()}
    if isinstance(node, float) and not math.isfinite(node):
        return {"number": str(node)}
    if node is None or isinstance(node, str | int | float):
        return node
    raise InputError(
        f"can't save a {type(node).__name__}, since a file holds no code; use the library's own "
        "scatters and haloes, or keep the fitted values by name"
    )


def decode(node: Any) -> Any:
    """The inverse of `encode`. It builds this library's classes only, and calls none of their code."""
    if isinstance(node, list):
        return tuple(decode(item) for item in node)
    if not isinstance(node, dict):
        return node
    if "class" not in node:
        return np.asarray(node["array"], float) if "array" in node else float(node["number"])
    built: Any = object.__new__(_library_classes()[node["class"]])
    for field in dataclasses.fields(built):
        object.__setattr__(built, field.name, decode(node[field.name]))
    return built


def _library_classes() -> dict[str, type]:
    def family(cls: Any) -> Iterator[type]:
        yield cls
        for child in cls.__subclasses__():
            yield from family(child)

    classes = [*family(eqx.Module), *family(Calibration)]
    return {cls.__name__: cls for cls in classes if cls.__module__.startswith("diffgal.")}
