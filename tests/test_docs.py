"""The manual's examples and the scripts and notebooks in examples/ run, and print what is shown."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient
from polars.testing import assert_frame_equal

import tflo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))

# A Python block, and the text block right after it, if any, that shows what it prints.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```$)?", re.DOTALL | re.MULTILINE
)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#]+)[^)]*\)")


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_print_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    """A page's examples share one namespace, as they would for a reader typing them in turn."""
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # The padding makes a traceback's line numbers those of the page.
        lines_before = text.count("\n", 0, example.start("code"))
        exec(compile("\n" * lines_before + example["code"], page, "exec"), namespace)
        printed = capsys.readouterr().out
        assert printed == (example["output"] or ""), f"{name_of(page)}, line {lines_before}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = LOCAL_LINK.findall(page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=name_of)
def test_script_runs(script, tmp_path):
    result = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout


def test_fraud_features_are_those_of_sql():
    example = runpy.run_path(str(ROOT / "examples" / "fraud.py"))
    payments, labels, limits = example["made_up_data"]()
    graph = tflo.compile(example["build"], key="card")
    ours = graph.run(payments, sources={"labels": labels, "limits": limits})

    def earlier(result, days, condition):
        return f"""(SELECT {result} FROM payments e WHERE {condition} AND e.id <= p.id
            AND e.ts > p.ts - INTERVAL {days} DAYS)"""

    expected = duckdb.sql(f"""
        SELECT card, ts,
            {earlier("sum(amount)", 1, "e.card = p.card")} AS spent,
            (SELECT epoch(p.ts - max(e.ts)) FROM payments e
                WHERE e.card = p.card AND e.id < p.id) AS idle,
            {earlier("count(*)", 7, "e.card = p.card AND e.shop = p.shop")} AS visits,
            amount / {earlier("avg(amount)", 30, "e.shop = p.shop")} AS unusual,
            (SELECT avg(fraud::INT) FROM labels l WHERE l.shop = p.shop
                AND l.ts <= p.ts AND l.ts > p.ts - INTERVAL 14 DAYS) AS shop_fraud,
            amount / coalesce("limit", 500) AS of_limit
        FROM payments p LEFT JOIN limits USING (card) WHERE id % 20 = 0 ORDER BY id
    """).pl()
    assert_frame_equal(ours.gather_every(20), expected, check_dtypes=False, rel_tol=1e-9)


def test_market_data_are_those_of_polars():
    example = runpy.run_path(str(ROOT / "examples" / "market_data.py"))
    trades, quotes = example["made_up_data"]()
    ours = tflo.compile(example["build"], key="symbol").run(trades, sources={"quotes": quotes})

    price, middle = pl.col("price"), pl.col("middle")
    own, market = price.log().diff(), pl.col("level").log().diff()
    cost = (price / middle - 1).abs() * 10_000
    # Polars lets a row see later rows of its time, but no symbol has two trades at one time.
    mean_cost = cost.rolling_mean_by("ts", "300000i").over("symbol")
    expected = (
        trades.join_asof(quotes, on="ts", by="symbol", tolerance=999, check_sortedness=False)
        .with_columns(
            middle=(pl.col("bid") + pl.col("ask")) / 2,
            level=pl.when(pl.col("symbol") == "INDEX").then(price).forward_fill(),
        )
        .select(
            "symbol",
            "ts",
            middle,
            cost_bp=pl.when(middle.is_not_null()).then(mean_cost),
            beta=(pl.rolling_cov(own, market, window_size=500) / market.rolling_var(500)).over(
                "symbol"
            ),
        )
    )
    assert_frame_equal(ours, expected, rel_tol=1e-6)
    betas = dict(ours.group_by("symbol").agg(pl.col("beta").last()).rows())
    assert betas == pytest.approx(example["BETAS"], abs=0.1)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name_of)
def test_notebook_is_stored_without_outputs_and_runs(path, monkeypatch, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # So that the user's own kernels and profiles play no part.
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    NotebookClient(notebook, timeout=600).execute()
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert any("<svg" in text for data in shown for text in data.values())
