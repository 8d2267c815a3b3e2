"""A user's columns: finding them by name, reading them as numbers, and reverse keying."""
