"""Models with a hidden known-or-not state for each skill."""
