"""The SQLite or PostgreSQL database in which reactors, Kafka shards and aggregates keep state.

It needs the extra [store]. Each of those services defines its own tables.
"""
