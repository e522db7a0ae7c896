"""The named numbers of a fit: their priors, and how their values become a model."""
