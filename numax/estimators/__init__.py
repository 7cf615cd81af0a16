"""Scikit-learn transformers that carry a certificate."""
