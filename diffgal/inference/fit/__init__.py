"""The most probable model: its optimiser, its result and its file."""
