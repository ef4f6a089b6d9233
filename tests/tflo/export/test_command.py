"""`tflo export` as the manual uses it, and what it refuses."""

import json
import re
import subprocess
import sys

import pytest

from tests.processes import CHECKOUT

PAGE = (CHECKOUT / "docs" / "browser.md").read_text(encoding="utf-8")
TSC = ["npx", "--yes", "--package", "typescript@7", "tsc", "--noEmit", "--module", "nodenext"]
TYPED = """
import { Absent, load } from "./out/index.mjs";
import { Pattern } from "./patterns/index.mjs";

const [row] = (await load()).push({ user: "a", ts: new Date(), amount: 1 });
export const spent: number | Absent = row.value.spent;
// @ts-expect-error
row.value.other;
// @ts-expect-error
(await load()).push({ user: "a", ts: 0, amount: "1" });

const pattern = new Pattern<{ n: number }>().when((e) => e.n > 0).emit((match) => match.last().n);
export const n: number = (await pattern.load()).push({ n: 1 })[0].value;
"""


def run(folder, *command):
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def export(folder, *arguments):
    return run(folder, sys.executable, "-m", "tflo", "export", *arguments)


def test_the_manuals_examples_print_what_it_shows_and_have_types(exported, tmp_path):
    (tmp_path / "job.py").write_text(re.search(r"(?s)```python\n(.*?)```", PAGE)[1])
    (tmp_path / "patterns").symlink_to(exported("patterns"))
    done = export(tmp_path, "job.py", "-o", "out")
    assert done.returncode == 0, done.stderr
    assert "dependencies" not in json.loads((tmp_path / "out" / "package.json").read_text())

    examples = re.findall(r"(?s)```js\n(.*?)```\n\n```text\n(.*?)```", PAGE)
    assert len(examples) == PAGE.count("```js")
    for code, shown in examples:
        done = run(tmp_path, "node", "--input-type=module", "--eval", code)
        assert (done.stderr, done.stdout) == ("", shown)

    (tmp_path / "typed.mts").write_text(TYPED)
    done = run(tmp_path, *TSC, "--strict", "--target", "es2023", "typed.mts")
    assert done.returncode == 0, done.stdout + done.stderr


def test_python_functions_are_refused_by_name(tmp_path):
    (tmp_path / "job.py").write_text(
        "def halve(x): return x / 2\n"
        "def is_large(record): return record.x > 1\n"
        "def build(t): return t.prop('x').map(halve).filter(t.test(is_large))\n"
    )
    done = export(tmp_path, "job.py", "-o", "out")
    assert done.returncode == 1
    assert all(word in done.stderr for word in ("halve", "is_large", "--js-functions"))
    assert not (tmp_path / "out").exists()


def test_another_projects_files_are_not_overwritten(tmp_path):
    (tmp_path / "package.json").write_text("{}")
    done = export(tmp_path, "--patterns", "-o", ".")
    assert "Choose another folder" in " ".join(done.stderr.split())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("package.json", "{}")
    ]


@pytest.mark.parametrize("arguments", [[], ["job.py", "--patterns"]])
def test_it_needs_a_job_or_the_patterns(arguments, tmp_path):
    assert "either a job" in export(tmp_path, *arguments, "-o", "out").stderr
