"""An exported graph in Node, beside the same graph in Python."""

import gzip
import json
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import tflo
from benchmarks.race import Footprint, Race

pytestmark = pytest.mark.headline

JOB = """
from tflo_cep import Pattern

def build(t):
    t.timestamp("ts", unit="ms")
    x = t.prop("x")
    return {}
"""
OUTPUTS = {
    "mean": 'x.mean("10s")',
    "pattern": 'Pattern("abc").when(x > 0.9).then(x < 0.1).then(x > 0.8).within("10s")',
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_push_in_node(
    name: str, race: Race, footprints: list[Footprint], scaled: Callable[[int], int], tmp_path: Path
) -> None:
    job, folder, file = (tmp_path / each for each in ("job.py", "out", "records.json"))
    job.write_text(JOB.format(OUTPUTS[name]))
    command = [sys.executable, "-m", "tflo", "export", job, "--key", "user", "-o", folder]
    subprocess.run(command, check=True)  # type: ignore[arg-type]
    code = b"".join(path.read_bytes() for path in [*folder.glob("*.mjs"), folder / "graph.wasm"])
    most = 30 if name == "pattern" else None
    footprints.append(Footprint(f"{name}_module", len(gzip.compress(code)) / 1e3, "KB", most))

    rng, count = np.random.default_rng(0), scaled(500_000)
    users, values = rng.integers(1_000, size=count).tolist(), rng.random(count).tolist()
    records = [{"user": f"u{users[n]}", "ts": n, "x": values[n]} for n in range(count)]
    file.write_text(json.dumps(records))
    build = runpy.run_path(str(job))["build"]

    def in_python() -> dict[str, np.ndarray]:
        graph, rows, total = tflo.compile(build, key="user"), 0, 0.0
        for record in records:
            for _, ts, value in graph.push(record):
                rows += 1
                total += value if type(value) is float else ts
        return {"answer": np.array([rows, total])}

    driver = ["node", str(Path(__file__).with_name("pushes.mjs")), str(folder), str(file)]
    with subprocess.Popen(driver, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as node:

        def in_node() -> dict[str, np.ndarray]:
            assert node.stdin
            assert node.stdout
            node.stdin.write(b"\n")
            return {"answer": np.array(json.loads(node.stdout.readline()))}

        race(in_node, {"push in Python": in_python}, rows=count, target=1)
