"""Diverts a run's writes to scratch space."""
