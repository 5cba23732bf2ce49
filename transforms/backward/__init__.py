"""RLF3xx: graphs that are freed, stale or overwritten."""
