"""Batches, side tables, lookups and erasure, over HTTP and the command line."""

import json
import signal
import time

import pytest

from tests.tflo.reactor.server.servers import APP, WINDOWS, Server, eventually, receive

PAYMENTS = "accumulators/payments/"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), app=APP + WINDOWS) as running:
        yield running


def payment(card, amount):
    return {"card": card, "ts": 100, "amount": amount}


def features(server, card):
    return server.post(PAYMENTS + "peek", {"card": card})["value"]


def test_a_batch_is_taken_in_order_and_known_ids_are_skipped(server):
    path, numbers = "accumulators/events/events", list(range(100))  # The queue has room for 16.
    assert server.post(path, {"events": numbers, "ids": numbers}) == {"accepted": 100}
    assert server.post(path, {"events": []}) == {"accepted": 0}
    server.post("accumulators/events/inject", "again", headers={"Idempotency-Key": "7"})
    server.post(path, {"events": ["again", "new", "again", "last"], "ids": ["9", "n", "n", None]})
    eventually(lambda: "last" in str(server.get("reactors/echo/fires", limit=1)))
    fires = server.get("reactors/echo/fires", limit=1000)
    assert [fire["inputs"]["events"] for fire in fires] == [*numbers, "new", "last"]


def test_a_bad_id_refuses_the_whole_batch(server):
    body = {"events": [payment("ids", 1), payment("ids", 2)], "ids": ["a", 1.5]}
    response = server.http.post(PAYMENTS + "events", json=body)
    assert response.status_code == 422
    assert "index 1" in response.json()["detail"]
    server.post(PAYMENTS + "events", {"events": [payment("ids", 4)], "ids": ["a"]})
    assert features(server, "ids")["spent"] == 4


def test_a_bad_event_is_a_dead_letter_and_costs_its_batch_nothing(server):
    bad = [payment("mixed", "much"), "no record"]
    server.post(PAYMENTS + "events", {"events": [payment("mixed", 1), *bad, payment("mixed", 2)]})
    assert features(server, "mixed")["spent"] == 3
    assert [letter["payload"] for letter in server.get("reactors/cards/dead-letters")][-2:] == bad


def test_a_peek_gives_the_vector_for_a_model(server):
    row = server.post(PAYMENTS + "peek?vector=true", {"card": "unseen"})
    expected = [None if isinstance(value, str) else float(value) for value in row["value"].values()]
    assert row["vector"] == expected


def test_a_peek_counts_its_own_record_and_changes_nothing(server):
    server.post(PAYMENTS + "inject", payment("peek", 5))
    with server.client(server.read_token) as client:
        for _ in range(2):
            row = client.post(PAYMENTS + "peek", json=payment("peek", 2)).json()
            assert (row["key"], row["ts"], row["value"]["spent"]) == ("peek", 100, 7)


@pytest.mark.parametrize(
    ("route", "body", "status", "text"),
    [
        ("peek", {"card": ["a", "b"]}, 422, "one record"),
        ("peek", payment("a", "much"), 422, "amount"),
        ("peek?vector=1", {"card": "a"}, 422, "true or false"),
        ("peek", [], 422, "object"),
        ("peek?reactor=echo", {"card": "a"}, 404, "payments"),
        ("forget", {"colour": "red"}, 422, "colour"),
        ("forget", {}, 422, ""),
        ("inject?side=limit", {"card": "a", "limit": 1}, 422, "limits"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, route, body, status, text):
    response = server.http.post(PAYMENTS + route, json=body)
    assert response.status_code == status
    assert text in response.json()["detail"]


def test_tables_and_erasure_survive_a_crash(tmp_path):
    with Server(tmp_path, app=APP + WINDOWS) as first:
        first.post(PAYMENTS + "events", {"events": [payment(card, 5) for card in "abcd"]})
        first.post(PAYMENTS + "inject?side=limits", {"card": "a", "limit": 1})
        first.post(PAYMENTS + "events?side=limits", {"events": [{"card": "b", "limit": 2}]})
        with first.socket("accumulator/payments?side=limits") as socket:
            socket.send(json.dumps({"card": "c", "limit": 3}))
            assert receive(socket)["type"] == "ack"
        assert first.post(PAYMENTS + "forget", {"card": "d"}) == {"forgotten": {"cards": 1}}
        first.stop(signal.SIGKILL)
    with Server(tmp_path, app=APP + WINDOWS) as second:
        for card, limit in zip("abc", (1, 2, 3), strict=True):
            assert features(second, card) == {"spent": 5, "limit": limit}
        assert features(second, "d") == features(second, "never seen")


def test_the_commands(server):
    def run(*arguments, **options):
        result = server.run("reactor", *arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    run("send", "payments", "-", stdin=json.dumps([payment("cli", 1), payment("cli", 2)]))
    run("send", "payments", '{"card": "cli", "limit": 9}', "--side", "limits")
    row = json.loads(run("peek", "payments", '{"card": "cli"}'))
    assert row["value"] == {"spent": 3, "limit": 9}
    assert json.loads(run("forget", "payments", '{"card": "cli"}')) == {"forgotten": {"cards": 1}}


def test_the_status_page_looks_a_key_up_in_a_window(server):
    server.post(PAYMENTS + "events", {"events": [payment("page", 1200), payment("page", 34.5)]})
    page = server.http.get(server.url + "/status", params={"key": "page"}).text
    assert "<dt>spent</dt><dd><code>1234.5</code>" in page
    for odd in ("{}", "[[]]", "null", '{"card": []}', "1e999"):
        assert server.http.get(server.url + "/status", params={"key": odd}).status_code == 200


def test_metrics_of_a_window(server):
    def changes():
        after = server.metrics()
        keys = [
            (f"tflo_accumulator_{name}", "payments", "cards") for name in ("keys", "late_total")
        ]
        return [after[key] - before[key] for key in keys]

    server.post(PAYMENTS + "inject", payment("first", 1))
    before = server.metrics()
    events = [payment("second", 1), payment("third", 1), payment("third", 1) | {"ts": 5}]
    server.post(PAYMENTS + "events", {"events": events})
    eventually(lambda: changes() == [2, 1])
    assert before["tflo_accumulator_state_bytes", "payments", "cards"] > 0
    lag = before["tflo_accumulator_watermark_lag_seconds", "payments", "cards"]
    assert lag == pytest.approx(time.time() - 100, abs=300)
    assert ("tflo_accumulator_keys", "events", "echo") not in before


@pytest.mark.parametrize("stopped", [False, True])
def test_a_watermark_that_has_run_ahead_is_repaired(tmp_path, stopped):
    trusting = WINDOWS.replace('key="card"', 'key="card", max_future=None')
    now = int(time.time())
    with Server(tmp_path, app=APP + trusting) as server:
        events = [payment("good", 5) | {"ts": now - 10}, payment("bad", 1) | {"ts": now + 10**8}]
        server.post(PAYMENTS + "events", {"events": events})
        if stopped:
            assert server.stop() == 0
        result = server.run("reactor", "repair", "payments", *["--app", "app.py"] * stopped)
        assert json.loads(result.stdout)["repaired"]["cards"]["repaired"], result.stderr
    with Server(tmp_path, app=APP + trusting) as server:
        server.post(PAYMENTS + "inject", payment("good", 2) | {"ts": int(time.time()) + 1})
        assert server.status("cards")["dead_letters"] == 0
        assert features(server, "good")["spent"] == 7
