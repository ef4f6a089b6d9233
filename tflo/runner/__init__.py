"""The one way into the engine for services, connectors and commands."""
