"""Factorisations and constrained solves, written once for NumPy and JAX. They know nothing of splines."""
