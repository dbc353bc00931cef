"""Implementations of `cmacrt.runtime.robot.Robot`, which `--robot` selects by name."""
