"""The points as a fit sees them: validation, metrics, duplicates and principal axes."""
