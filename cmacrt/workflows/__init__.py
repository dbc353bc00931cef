"""Each job that a command runs; each returns plain results."""
