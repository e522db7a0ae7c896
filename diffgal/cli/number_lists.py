"""Lists of numbers as they are typed: `a,b,c` or `start:stop:count`."""

import math

import numpy as np

from diffgal.errors import InputError


def number_list(text: str, option: str, most: int) -> np.ndarray:
    """One to `most` finite numbers."""
    values, count = _parsed(text, option, most)
    if ":" not in text:
        return np.array(values)
    # Rounded, so that 0:10:101 holds 0.3 and not 0.30000000000000004.
    spaced = np.linspace(values[0], values[1], count)
    return spaced.round(12, out=spaced)


def list_length(text: str, option: str, most: int) -> int:
    """How many numbers `number_list` would give, found without making them."""
    return _parsed(text, option, most)[1]


def _parsed(text: str, option: str, most: int) -> tuple[list[float], int]:
    unreadable = InputError(f"can't read {option} {text!r}; give a,b,c or start:stop:count")
    ranged = ":" in text
    try:
        values = [float(cell) for cell in (text.split(":") if ranged else text.replace(",", " ").split())]
    except ValueError:
        raise unreadable from None
    if not values or (ranged and len(values) != 3):
        raise unreadable
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} {text!r} holds a NaN or an infinity; give finite numbers")
    count = values[2] if ranged else len(values)
    if count < 1 or count % 1:
        steps = abs(values[1] - values[0]) / count + 1 if count > 0 else 0
        hint = f"; did you mean {values[0]:g}:{values[1]:g}:{round(steps)}?" if 1 < steps <= most else ""
        raise InputError(f"{option} {text!r} must end in a count of values, not a step{hint}")
    if count > most:
        raise InputError(f"{option} has {count:.0f} values, over the limit of {most}")
    if ranged and count == 1 and values[0] != values[1]:
        hint = f"{values[0]:g}:{values[1]:g}:{round(abs(values[1] - values[0])) + 1}"
        raise InputError(f"{option} {text!r} must end in a count of values, not a step; did you mean {hint}?")
    return values, int(count)


def check_log_masses(values: np.ndarray, option: str, low: float, high: float) -> None:
    """Refuse a log10 mass outside a range, and recognise a linear one."""
    for value in values[(values < low) | (values > high)][:1]:
        linear = 10 ** max(low, 4) <= value <= 10**high
        remedy = f"did you mean {math.log10(value):.2f}?" if linear else f"give {low:g} to {high:g}"
        raise InputError(f"{option} {value:g} is not a log10 mass in Msun; {remedy}")
