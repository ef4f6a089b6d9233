"""Snapshots as released versions wrote them."""
