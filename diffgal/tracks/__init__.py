"""Median histories, one at a time or in grids."""
