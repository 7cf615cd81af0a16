"""Sets of pairs, and the operator that maps a factor to their distance ratios."""
