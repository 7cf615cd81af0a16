"""The exact scan of pairs: a low-precision screen clears most, and float64 measures the rest."""
