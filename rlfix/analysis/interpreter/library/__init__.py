"""What is known about torch, NumPy and Python's builtins."""
