"""Each service loads only what it uses."""

from tests import processes


def loaded_by(module, *names):
    script = f"import sys, {module}; print(sorted(set({names!r}) & set(sys.modules)))"
    return processes.run(script)


def test_the_reactor_loads_no_compiler_database_or_server():
    assert loaded_by("tflo.reactor", "numba", "sqlalchemy", "fastapi", "pydantic") == ["[]"]


def test_kafka_and_rabbitmq_use_the_store_without_the_reactor():
    connectors = "tflo.connect.amqp, tflo.connect.kafka.owned_partitions"
    assert loaded_by(connectors, "tflo.reactor", "tflo.store") == ["['tflo.store']"]
