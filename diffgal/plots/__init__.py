"""Figures. Each function returns a matplotlib Figure; `style.save_figure` writes it."""
