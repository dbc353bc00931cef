"""The command line: each command parses its arguments, runs a workflow and prints a report."""
