"""Numbers that stand for a missing value, one file for each kind of evidence."""
