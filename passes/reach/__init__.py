"""Halos for nearby indices, ghost rows for fixed tables, and messages that can leave a loop."""
