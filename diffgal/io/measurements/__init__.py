"""Measured stellar mass functions, and their readers."""
