"""Writes edits, shows them as a patch, and takes them back."""
