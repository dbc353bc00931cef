"""Regressors, the online update and the replay buffer."""
