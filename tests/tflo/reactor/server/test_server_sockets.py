"""The WebSockets of a real server process."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.tflo.reactor.server.servers import Server, eventually, receive


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--max-bytes", "100000") as running:
        yield running
        assert running.stop() == 0
        assert "ERROR" not in running.log.read_text()


def ask(socket, **request):
    socket.send(json.dumps(request))
    while (frame := receive(socket))["type"] == "fire":
        pass
    return frame


def send_all(socket, messages):
    """The answers. They are read meanwhile, since the server stops reading if they are not."""
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(lambda: [receive(socket) for _ in messages])
        for message in messages:
            socket.send(message)
        return answers.result()


def test_handshakes_are_refused_with_a_status(server):
    for path, token, status in [
        ("reactor/echo", "", 401),
        ("accumulator/events", "wrong", 401),
        ("accumulator/events", server.read_token, 403),
        ("reactor/nothing", None, 404),
        ("accumulator/nothing", None, 404),
    ]:
        with pytest.raises(InvalidStatus) as refused, server.socket(path, token):
            pass
        assert refused.value.response.status_code == status


def test_commands_and_what_the_read_token_may_do(server):
    with (
        server.socket("reactor/echo") as writer,
        server.socket("reactor/echo", server.read_token) as reader,
    ):
        fire = ask(writer, command="fire_with", inputs={"events": 7}, replace=True)["result"]
        assert receive(reader) == {"type": "fire", **fire}
        for command in ("force_fire", "fire_with", "pause", "resume"):
            assert ask(reader, command=command)["error"] == "forbidden"
        assert ask(reader, command="get_state")["result"] == {"events": 7}
        assert ask(writer, command="pause")["result"]["paused"]
        assert ask(writer, command="force_fire")["result"]["id"] == fire["id"] + 1
        assert not ask(writer, command="resume")["result"]["paused"]
        assert ask(writer, command={})["error"] == "invalid"
        assert ask(writer)["error"] == "invalid"


def test_pipelined_events_keep_their_order_under_back_pressure(server):
    before, numbers = server.status()["fires"], list(range(3000))
    with server.socket("accumulator/events") as socket:
        answers = send_all(socket, [str(number) for number in numbers])
    assert answers == [{"type": "ack", "seq": number} for number in numbers]
    eventually(lambda: server.status()["fires"] == before + len(numbers))
    fires = server.get("reactors/echo/fires", limit=len(numbers))
    assert [fire["inputs"]["events"] for fire in fires] == numbers


def test_ids_are_shared_with_the_inject_route(server):
    with (
        server.socket("reactor/echo") as fires,
        server.socket("accumulator/events?envelope=true") as socket,
    ):
        server.post("accumulators/events/inject", "first", headers={"Idempotency-Key": "1"})
        messages = [{"id": 1, "event": "again"}, {"id": [], "event": 0}, 5, {"event": "last"}]
        answers = send_all(socket, [json.dumps(message) for message in messages])
        assert answers[0] == {"type": "ack", "seq": 0, "id": 1}
        assert [answer.get("error") for answer in answers] == [None, "invalid", "invalid", None]
        assert [receive(fires)["inputs"]["events"] for _ in range(2)] == ["first", "last"]


@pytest.mark.parametrize("path", ["accumulator/lines", "reactor/batches"])
def test_a_bad_message_gets_an_error_and_the_next_is_served(server, path):
    messages = ["{", b"\xff", "[" * 65 + "]" * 65, " " * 100_001, b'{"command": "get_state"}']
    with server.socket(path) as socket:
        causes = [answer.get("error") for answer in send_all(socket, messages)]
    assert causes == ["malformed", "malformed", "too_deep", "too_large", None]


def test_a_far_oversized_message_closes_the_connection(server):
    with server.socket("accumulator/events") as socket:
        with pytest.raises(ConnectionClosed) as closed:
            send_all(socket, [" " * 400_001])
        assert closed.value.rcvd is None or closed.value.rcvd.code == 1009
    assert server.status()["health"] == "Live"


def test_a_client_that_does_not_read_stalls_nothing_and_learns_what_it_missed(tmp_path):
    count, event = 1000, json.dumps("x" * 30_000)
    with (
        Server(tmp_path, "--store", "memory", "--retention", "20") as server,
        server.socket("reactor/echo", max_queue=1) as slow,
        server.socket("reactor/echo", max_queue=1),
        server.socket("accumulator/events") as socket,
    ):
        send_all(socket, [event] * count)
        eventually(lambda: server.status()["fires"] == count)
        seen = missed = 0
        while seen + missed < count:
            frame = receive(slow)
            seen, missed = seen + (frame["type"] == "fire"), missed + frame.get("count", 0)
        assert missed > 0
        assert seen + missed == count
        assert server.stop() == 0
