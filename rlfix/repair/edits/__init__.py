"""Turns a fix's changes into edits of the text."""
