"""Finds each kind of fault in a trace, and its cause. The rules choose the edit."""
