"""One likelihood of measured mass functions, with its optimiser, sampler and diagnostics."""
