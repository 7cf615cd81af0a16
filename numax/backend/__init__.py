"""The kernels that touch every point or every pair of a list, for each kind of processor."""
