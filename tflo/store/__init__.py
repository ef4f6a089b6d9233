"""Connections to the SQLite or PostgreSQL database in which services keep their state."""
