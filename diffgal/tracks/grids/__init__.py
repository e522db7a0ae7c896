"""Tracks over sweeps of parameters and over posterior draws, computed and stored in blocks."""
