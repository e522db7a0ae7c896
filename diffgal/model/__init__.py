"""One universe."""
