"""Sliding, session and tumbling windows, and the aggregates that they share."""
