"""Starts a process under the probe, and keeps its threads and children there."""
