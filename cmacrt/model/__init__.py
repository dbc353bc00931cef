"""The rigid-body model of a robot."""
