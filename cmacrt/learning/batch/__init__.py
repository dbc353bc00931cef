"""Batch fits of the controller's layers to a log. `states` is (rows, 3 × joints): q, qd and qdd, in SI units."""
