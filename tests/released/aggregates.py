"""The work graph whose tables are kept here, and the run that wrote them. Neither may change."""

from tests.tflo.connect.amqp.rig import Rig

CENTURY = "36500d"


def rig_on(broker, folder):
    """A run's key depends on the aggregate's queue, so the names are fixed."""
    rig = Rig(broker.url, folder)
    rig.prefix = "released."
    return rig


def declare(rig, path, function):
    graph = rig.graph(store=path, max_attempts=1)
    sources = [graph.start("left"), graph.start("right")]
    joined = graph.aggregate(sources, function, name=rig("join"), timeout=CENTURY, remember=CENTURY)
    graph.terminate(joined, name=rig("out"))
    return graph


async def write(rig, path):
    """Leaves a run that is open, one that is done, and one whose result could not be sent."""
    async with rig.running(declare(rig, path, lambda parts: ["then", *parts])) as client:
        await client.send("left", 1, run="open")
        await client.send("left", 2, run="done")
        await client.send("right", 3, run="done")
        await rig.take("out", 1)
        async with rig.channel() as channel:
            await channel.queue_delete(rig("out"))
        await client.send("left", 4, run="sealed")
        await client.send("right", 5, run="sealed")
        await rig.take("join.parked", 1)
