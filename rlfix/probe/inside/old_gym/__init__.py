"""The old interface of gym, and the signs that a program expects it."""
