"""Python values as msgpack and as JSON, with no pickle."""
