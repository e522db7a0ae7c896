"""Tables in, results out: the only place that meets units, masks and files."""
