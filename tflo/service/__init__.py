"""What the long-running services share: reactors, Kafka shards and RabbitMQ workers."""
