"""The JSON that `KafkaSink` writes by default."""

import datetime
import json

import numpy as np
import pytest

import tflo
from tflo.connect.kafka.sink import to_json

CASES = [
    *((same, same) for same in (None, True, -7, 2**70, 1e-7, 1e300, 'é"\n', {"a": [1.5]})),
    (float("nan"), None),
    (float("-inf"), None),
    (np.float64(0.5), 0.5),
    (b"\xff", "ff"),
    (tflo.Absent.Late, "Late"),
    (("a", 1), ["a", 1]),
    (datetime.date(2024, 5, 1), "2024-05-01"),
]


@pytest.mark.parametrize(("value", "plain"), CASES)
def test_each_field_is_strict_json(value, plain):
    def output(part):
        return {"id": "t:0:1:0", "key": part, "ts": part, "value": part}

    assert to_json(output(value)) == json.dumps(output(plain), separators=(",", ":")).encode()
