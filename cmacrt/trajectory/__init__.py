"""References from targets and chunks."""
