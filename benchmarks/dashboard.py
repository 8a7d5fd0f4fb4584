"""Time the dashboard on a busy, simulated hall, and time decisions with and without viewers.

python benchmarks/dashboard.py [--racks 128] [--seconds 15] [--screenshot FILE]

The controller's own records, engine and pages run here, with no API server. It needs `chromium`.
"""

import argparse
import asyncio
import itertools
import random
import resource
import shutil
import socket
import statistics
import time
from unittest import mock

import aiohttp
from aiohttp import web
from msgspec.structs import replace
from playwright.async_api import async_playwright

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.server.routes import LiveSource, build_app
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.workloads.workloads import draft_workload, to_gang
from closeknit.engine import Engine
from closeknit.model import NodeCondition, Reservation
from closeknit.sandbox import objects
from closeknit.sandbox.objects import BLOCK, RACK

WHOLE, SLICED = {"required": RACK}, {"preferred": BLOCK, "slices": (RACK, 16)}
# Each queue's share of the GPUs, and its jobs: weight, name, pods and request.
QUEUES = {
    "pretraining": (0.42, [(2, "frontier", 128, SLICED), (3, "ablation", 64, SLICED)]),
    "post-training": (0.24, [(14, "rlhf", 16, WHOLE), (5, "distill", 32, SLICED)]),
    "research": (0.16, [(30, "sweep", 2, WHOLE), (22, "probe", 4, WHOLE), (14, "vlm", 8, WHOLE)]),
    "inference": (0.12, [(14, "serve", 8, WHOLE), (14, "batch", 2, WHOLE)]),
    "evaluation": (0.06, [(40, "eval", 1, WHOLE), (14, "judge", 2, WHOLE)]),
}
MIX = [(weight, queue, *job) for queue, (_, jobs) in QUEUES.items() for weight, *job in jobs]
QUESTION = f"api/what-if?queue=default/research&pods=16&gpus=4&mode=required&level={RACK}"


class Hall:
    def __init__(self, racks):
        self.transitions, self.rng = (
            Transitions(EngineSync(Engine()), lambda key: None),
            random.Random(1),
        )
        self.engine, self.numbers = self.transitions.engine, itertools.count(1)
        policy = objects.policy(
            linkRates=[{"preset": "gb200-nvl72"}], reservation={"enabled": False}
        )
        setting = [
            *objects.racks(range(1, racks + 1), racks_per_block=8),
            *objects.fabric(),
            policy,
        ]
        for name, (share, _) in QUEUES.items():
            setting += objects.queue(name, round(share * racks) * 72, cohortName="lab")
        by_name = {kind.name: kind for kind in kinds.CONFIGURATION}
        for obj in setting:
            self.transitions.sync.put(decode(by_name[obj["kind"]], obj))
        steps, end = 5 * racks, time.time()
        for left in range(steps, 0, -1):
            # The decision log stamps its entries with the clock.
            with mock.patch("time.time", return_value=end - 15 * left):
                if left == 20:
                    self.break_nodes(max(1, racks // 24))
                self.step(time.time())

    def step(self, now):
        """A job arrives, one ends if the line is long, and the engine decides."""
        transitions = self.transitions
        _, queue, name, pods, request = self.rng.choices(MIX, [each[0] for each in MIX])[0]
        job = objects.job(f"{name}-{next(self.numbers)}", pods, queue=queue, **request)
        draft = draft_workload(decode(kinds.JOB, job), transitions.sync.catalog)
        gang = to_gang(draft, transitions.sync.catalog, now)
        transitions.records[gang.key] = GangRecord(gang.key, draft, gang)
        transitions.sync_to_engine(transitions.records[gang.key], now)
        running = [record for record in transitions.records.values() if record.admission]
        for record in self.rng.sample(running, min(len(running), self.engine.backlog // 8)):
            transitions.finish(record, "Succeeded", now)
            del transitions.records[record.key]
        for decision in self.engine.decide(now):
            transitions.carry_out(decision, now)
        # There is no API server to write evictions to, and no pod to wait for.
        for record in transitions.records.values():
            if transitions.write_order.is_freeing(record.key):
                transitions.write_order.release_written(record.key)
                transitions.sync_to_engine(record, now)

    def break_nodes(self, count):
        signs = {"GpuMemWatch": "Xid 48: double-bit ECC error", "GpuThermalWatch": "GPU 2 at 91 C"}
        for sign in signs.items():
            for node in self.rng.sample(self.engine.nodes(), count):
                condition = NodeCondition(sign[0], "True", time.time(), sign[1])
                self.engine.put(replace(node, conditions=(condition,)))


async def decide_for(hall, seconds):
    """Milliseconds from each job's arrival until it has been decided."""
    delays, end = [], time.monotonic() + seconds
    while (due := time.monotonic() + 0.05) < end:
        await asyncio.sleep(0.05)
        hall.step(time.time())
        delays.append(1000 * (time.monotonic() - due))
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return f"median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms"


def copies_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


async def paint(browser, url, hall):
    """Milliseconds from navigation to the frame after the map is drawn, with nothing cached; and
    of CPU, in the copy of the server that answers and on the page's main thread."""
    hall.step(time.time())
    await asyncio.sleep(1)
    page = await browser.new_page(viewport={"width": 1920, "height": 1080}, color_scheme="dark")
    await page.add_init_script("""new MutationObserver((_, observer) => {
        if (!document.querySelector("canvas")) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => { window.painted = performance.now(); }));
    }).observe(document, { childList: true, subtree: true });""")
    tools, before = await page.context.new_cdp_session(page), copies_cpu()
    await tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    await page.goto(url)
    wall = await (await page.wait_for_function("() => window.painted")).json_value()
    spent = {m["name"]: m["value"] for m in (await tools.send("Performance.getMetrics"))["metrics"]}
    return page, (wall, 1000 * (copies_cpu() - before), 1000 * spent["TaskDuration"])


async def keep_asking(session, url, times):
    while True:
        began = time.monotonic()
        async with session.get(url, raise_for_status=True) as response:
            await response.read()
        times.append(1000 * (time.monotonic() - began))
        await asyncio.sleep(2)


async def measure(hall, url, args):
    async with async_playwright() as playwright, aiohttp.ClientSession() as session:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        if args.screenshot:
            hall.engine.put(replace(hall.engine.policy, reservation=Reservation(after=1800)))
            page, _ = await paint(browser, url, hall)
            await page.screenshot(path=args.screenshot)
            return
        print(f"Decisions with no viewer: {await decide_for(hall, args.seconds)}")
        paints = []
        for _ in range(5):
            page, milliseconds = await paint(browser, url, hall)
            paints.append(milliseconds)
            await page.close()
        wall, server, own = map(statistics.median, zip(*paints, strict=True))
        print(f"First paint: median {wall:.0f} ms, most {max(paints)[0]:.0f} ms")
        print(f"Its CPU time: median {server:.0f} ms in the server, {own:.0f} ms in the page")
        page, _ = await paint(browser, url, hall)
        times = {QUESTION: [], "metrics": []}
        asking = [asyncio.create_task(keep_asking(session, url + p, t)) for p, t in times.items()]
        delays = await decide_for(hall, args.seconds)
        print(f"Decisions with a viewer, and a what-if and a scrape every 2 s: {delays}")
        for task in asking:
            task.cancel()
        what_if, scrape = map(statistics.median, times.values())
        print(f"A what-if: median {what_if:.0f} ms. A scrape: median {scrape:.0f} ms")


async def main(args):
    hall = Hall(args.racks)
    print(f"{len(hall.engine.nodes())} nodes, {len(hall.engine.gangs())} jobs")
    runner = web.AppRunner(
        build_app(None, LiveSource(hall.transitions, "a simulated hall"), lambda: True, str)
    )
    await runner.setup()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await web.SockSite(runner, listener).start()
        await measure(hall, f"http://127.0.0.1:{listener.getsockname()[1]}/", args)
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--racks", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument(
        "--screenshot", metavar="FILE", help="Save the first page, and time nothing."
    )
    asyncio.run(main(parser.parse_args()))
