"""The interpreter's state, and what is left of it after a branch or a call that is not followed."""
