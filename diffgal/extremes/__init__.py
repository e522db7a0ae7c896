"""Whether a survey's most massive galaxies are too many: for a mass function, and for the haloes."""
