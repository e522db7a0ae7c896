"""The posterior: its sampler, its result and its file."""
