"""One universe, and how a job's arguments come to name it."""

from diffgal.model.fitted import FittedModel, load_result, names_a_file
from diffgal.model.model import Model
from diffgal.model.resolver import Resolved, Source, load_gsmf, load_model, resolve

__all__ = [
    "FittedModel",
    "Model",
    "Resolved",
    "Source",
    "load_gsmf",
    "load_model",
    "load_result",
    "names_a_file",
    "resolve",
]
