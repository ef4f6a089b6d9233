"""Card fraud from one `build`: a training set, a model, a snapshot and live scoring.

It needs `pip install polars scikit-learn`. The data are made up.
"""

import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import tflo

PAYMENTS, CARDS, SHOPS = 40_000, 300, 60
START, GO_LIVE, END = datetime(2026, 1, 1), datetime(2026, 2, 26), datetime(2026, 3, 1)


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts")
    amount = t.prop("amount")
    fraud = t.source("labels").prop("fraud")
    limit = t.table("limits").prop("limit")
    return {
        "spent": amount.sum("1d"),
        "idle": amount.time_since(),
        "visits": amount.count("7d").over("card", "shop"),
        "unusual": amount / amount.mean("30d").over("shop"),
        "shop_fraud": fraud.mean("14d").over("shop"),
        "of_limit": amount / limit.fill(500),
    }


def made_up_data() -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Payments, the label that each gets a week later, and the limits of half of the cards."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers((END - START) // timedelta(seconds=1), size=PAYMENTS))
    shop = random.integers(SHOPS, size=PAYMENTS)
    # Thieves favour every tenth shop, and spend more than the cards' owners do.
    fraud = random.random(PAYMENTS) < np.where(shop % 10 == 0, 0.2, 0.01)
    payments = pl.DataFrame(
        {
            "id": np.arange(PAYMENTS),
            "card": random.integers(CARDS, size=PAYMENTS),
            "shop": shop,
            "ts": np.datetime64(START) + seconds.astype("timedelta64[s]"),
            "amount": random.lognormal(3 + 1.5 * fraud, 1).round(2),
        }
    )
    labels = payments.select("id", "shop", pl.col("ts") + timedelta(weeks=1), fraud=fraud)
    listed = np.arange(0, CARDS, 2)
    limits = pl.DataFrame({"card": listed, "limit": random.choice([200, 2_000], len(listed))})
    return payments, labels, limits


def train(
    payments: pl.DataFrame, labels: pl.DataFrame, limits: pl.DataFrame, state: Path
) -> DecisionTreeClassifier:
    """Fit a model to the history, and save the graph's state for the live process."""
    graph = tflo.compile(build, key="card")
    features = graph.run(payments, sources={"labels": labels, "limits": limits}, keep=["id"])
    graph.save(state)

    # The labels are the targets too. The last week's payments have none yet, and are left out.
    training = features.join(labels.select("id", "fraud"), on="id", maintain_order="left")
    print(training.tail(3))
    model = DecisionTreeClassifier(min_samples_leaf=200, random_state=0)
    return model.fit(graph.matrix(training), training["fraud"])


def serve(payments: pl.DataFrame, labels: pl.DataFrame, state: Path) -> Iterator[np.ndarray]:
    """The live process. It gives the features of each payment, as a model takes them."""
    graph = tflo.compile(build, key="card")
    graph.load(state)
    for message in tflo.merge(labels.to_dicts(), payments.to_dicts(), timestamp="ts"):
        if "fraud" in message:
            graph.push(message, source="labels")
        else:
            # A peek scores the payment without recording it, and the push then gives the same row.
            row = graph.peek(message)
            yield row.vector()
            assert graph.push(message) == [row]


def main() -> None:
    payments, labels, limits = made_up_data()
    past, live = pl.col("ts") < GO_LIVE, pl.col("ts").is_between(GO_LIVE, END)
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "cards.tflo")
        model = train(payments.filter(past), labels.filter(past), limits, state)
        served = np.array(list(serve(payments.filter(live), labels.filter(live), state)))

    scores = model.predict_proba(served)[:, 1]
    area = roc_auc_score(labels["fraud"].tail(len(served)), scores)
    print(f"On {len(served):,} live payments, the area under the ROC curve is {area:.2f}.")

    graph = tflo.compile(build, key="card")
    backfill = graph.run(payments, sources={"labels": labels, "limits": limits})
    np.testing.assert_array_equal(served, graph.matrix(backfill.filter(live)))
    print("Their features are exactly those that a later training set will have.")


if __name__ == "__main__":
    main()
