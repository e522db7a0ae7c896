"""Quadrature, interpolation, root-finding, and the tables that make them fast."""
