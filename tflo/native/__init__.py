"""The numba plumbing: compilation, its disk cache, and raw memory."""
