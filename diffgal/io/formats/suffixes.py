"""The formats that each kind of result is written in. Naming them loads no library."""

TABLE_SUFFIXES = (".ecsv", ".csv", ".fits")
CATALOG_SUFFIXES = (*TABLE_SUFFIXES, ".h5", ".hdf5", ".parquet")
GRID_SUFFIXES = (".zarr", ".nc")
FIT_SUFFIXES = (".json",)
POSTERIOR_SUFFIXES = (".nc",)
CHECKPOINT_SUFFIXES = (".npz",)
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
