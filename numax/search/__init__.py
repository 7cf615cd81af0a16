"""What a certificate proves of the original distances, given only the outputs."""
