"""Plugins: loading them, calling their hooks, and turning names into what they offer."""
