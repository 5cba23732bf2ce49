"""Reads a notebook as one Python module, and writes its cells back."""
