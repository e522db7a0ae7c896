"""Galaxy catalogues."""

from diffgal.io.catalogs.catalog import PROBLEMS, Catalog
from diffgal.io.catalogs.reader import iter_catalog, read_catalog

__all__ = ["PROBLEMS", "Catalog", "iter_catalog", "read_catalog"]
