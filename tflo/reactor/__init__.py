"""Acts on results: accumulators make boundaries, a reactor fires, and computation graphs run."""

from tflo.reactor.accumulators import (
    Accumulator,
    AccumulatorContext,
    BatchAccumulator,
    PollingAccumulator,
    StateAccumulator,
)
from tflo.reactor.backends import Message, StreamAccumulator, StreamBackend, register_backend
from tflo.reactor.builder import ComputationGraphBuilder, node
from tflo.reactor.decorators import (
    batch_accumulator,
    passthrough_accumulator,
    polling_accumulator,
    state_accumulator,
    stream_accumulator,
)
from tflo.reactor.errors import (
    DeserializationError,
    ExecutionError,
    GraphError,
    MissingInputError,
    NodeExecutionError,
    OwnershipError,
    PackageError,
    ReactorError,
    SerializationError,
    StoreError,
    TopologyError,
    UnknownNameError,
)
from tflo.reactor.fires import DeadLetter, Fire
from tflo.reactor.handles import ReactorHandle
from tflo.reactor.results import GraphResult, InputCache
from tflo.reactor.running import Health
from tflo.reactor.runtime import Runtime
from tflo.reactor.specs import ReactorSpec, reactor
from tflo.reactor.windows import window_accumulator

__all__ = [
    "Accumulator",
    "AccumulatorContext",
    "BatchAccumulator",
    "ComputationGraphBuilder",
    "DeadLetter",
    "DeserializationError",
    "ExecutionError",
    "Fire",
    "GraphError",
    "GraphResult",
    "Health",
    "InputCache",
    "Message",
    "MissingInputError",
    "NodeExecutionError",
    "OwnershipError",
    "PackageError",
    "PollingAccumulator",
    "ReactorError",
    "ReactorHandle",
    "ReactorSpec",
    "Runtime",
    "SerializationError",
    "StateAccumulator",
    "StoreError",
    "StreamAccumulator",
    "StreamBackend",
    "TopologyError",
    "UnknownNameError",
    "batch_accumulator",
    "node",
    "passthrough_accumulator",
    "polling_accumulator",
    "reactor",
    "register_backend",
    "state_accumulator",
    "stream_accumulator",
    "window_accumulator",
]
