"""The text of one file, and edits of it in memory."""
