"""Kafka, RabbitMQ and Dask. Each needs its extra, and is imported by its own name."""
