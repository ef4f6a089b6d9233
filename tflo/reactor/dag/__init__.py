"""Computation graphs: the functions that run each time a reactor fires."""
