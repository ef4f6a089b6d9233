"""The errors that tflo raises."""


class TfloError(Exception):
    """The base of tflo's own errors."""


class FieldError(TfloError, ValueError, TypeError):
    """A record or frame lacks a field, or holds the wrong kind of value in it."""


class OutOfOrderError(TfloError, ValueError):
    """A record is late, and the policy is `OutOfOrderPolicy.Error`."""


class GraphStateError(TfloError, RuntimeError):
    """The graph takes no input now: it is in use, has been flushed, or failed in mid-step."""


class LimitError(TfloError, RuntimeError):
    """The input asks for more work or memory than a stated limit allows."""


class SnapshotError(TfloError, ValueError):
    """A snapshot cannot be made, is damaged, or does not fit the graph."""


class FingerprintMismatch(SnapshotError):
    """A snapshot is of another graph."""
