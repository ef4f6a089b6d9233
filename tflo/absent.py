"""Why a result has no value."""

import enum
import struct

TAG = 0x7FF8_7F10_0000_0000
"""In compiled code, a member is the NaN that has these bits and its value in the lowest."""


class AbsentClass(enum.EnumType):
    """The class of `Absent`, by which compiled code recognises it."""


class Absent(enum.Enum, metaclass=AbsentClass):
    """Stands where a result has no value. Every member is falsy."""

    WarmingUp = 1
    """The window has too few samples."""
    DivideByZero = 2
    """A division by zero, or a z-score or correlation over a flat window."""
    FilteredOut = 3
    """A filter or a policy excluded the record."""
    DomainError = 4
    """An infinite input, an input outside a function's domain, or a result that overflows."""
    Missing = 5
    """The input or the key is None, null or NaN."""
    Late = 6
    """The record came out of order, and the policy dropped it."""

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"Absent.{self.name}"


def encode(member: Absent) -> float:
    """The NaN that stands for a member of `Absent` in compiled code."""
    return float(struct.unpack("d", struct.pack("q", TAG | member.value))[0])
