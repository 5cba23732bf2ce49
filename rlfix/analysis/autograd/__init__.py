"""What autograd does with a trace: its graphs, where they are cut, and when they go stale."""
