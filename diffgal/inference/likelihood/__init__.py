"""How probable a set of measurements is, for any values of the parameters."""
