"""One module for each kind of fit: its objective, its projection step and its acceptance test."""
