"""The file format, its migrations and the checks on loaded fields."""
