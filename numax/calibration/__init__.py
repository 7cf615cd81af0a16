"""Statistical guarantees for points that a fit has not seen."""
