"""A market maker: quote a symbol when its book is tight and a second price agrees."""

import asyncio
from dataclasses import dataclass
from typing import Any

from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor

WIDEST_SPREAD, LARGEST_GAP = 0.20, 0.50


@dataclass
class Quote:
    symbol: str
    price: float


@dataclass
class Abstain:
    reason: str


@reactor(name="quotes", accumulators=["book", "reference"], key="symbol")
class Quotes: ...


with ComputationGraphBuilder(
    "market_maker",
    reactor=Quotes,
    graph={
        "decide": {"inputs": ["book", "reference"], "routes": {"Quote": "post", "Abstain": "note"}},
        "post": {},
        "note": {},
    },
) as market_maker:

    @node
    def decide(book: Any, reference: Any) -> Quote | Abstain:
        if book is None or reference is None:
            return Abstain("a price is missing")
        middle = (book["bid"] + book["ask"]) / 2
        if book["ask"] - book["bid"] > WIDEST_SPREAD:
            return Abstain("the book is wide")
        if abs(middle - reference["price"]) > LARGEST_GAP:
            return Abstain("the prices disagree")
        return Quote(book["symbol"], middle)

    @node
    async def post(quote: Quote) -> str:
        return f"quote {quote.price:.2f}"

    @node
    def note(abstain: Abstain) -> str:
        return f"abstain: {abstain.reason}"


FEED = [
    ("reference", {"symbol": "ABC", "price": 50.02}),
    ("book", {"symbol": "XYZ", "bid": 50.00, "ask": 50.04}),
    ("book", {"symbol": "ABC", "bid": 50.00, "ask": 50.04}),
    ("book", {"symbol": "ABC", "bid": 49.50, "ask": 50.50}),
    ("reference", {"symbol": "XYZ", "price": 53.00}),
]


async def main() -> None:
    async with Runtime(market_maker) as runtime:
        for source, event in FEED:
            await runtime.send(source, event)
            await runtime.idle()  # Otherwise a newer price would replace this one unseen.
        for fire in await runtime.reactor("quotes").recent_fires():
            print(fire.key, *fire.results["market_maker"].outputs.values())


if __name__ == "__main__":
    asyncio.run(main())
