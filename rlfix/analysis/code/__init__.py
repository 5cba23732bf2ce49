"""The parsed files of a project, and the places, scopes and imports in them."""
