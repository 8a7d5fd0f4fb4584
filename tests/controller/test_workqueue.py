"""Routine keys give way to urgent ones, and are never shut out by them."""

import asyncio

from closeknit.controller.runtime.workqueue import WorkQueue


def test_routine_keys_get_fewer_workers_while_an_urgent_one_is_handled():
    async def play():
        begun, urgent_done = [], asyncio.Event()

        async def handle(key):
            begun.append(key)
            await (urgent_done if key == "urgent" else asyncio.Event()).wait()

        async def after_a_while():
            for _ in range(10):
                await asyncio.sleep(0)
            return begun[0], len(begun) - 1, queue.has_urgent

        queue = WorkQueue(handle, lambda key: key == "urgent")
        for key in (*map(str, range(20)), "urgent"):
            queue.add(key)
        running = asyncio.create_task(queue.run(32))
        assert await after_a_while() == ("urgent", 2, True)
        urgent_done.set()
        assert await after_a_while() == ("urgent", 8, False)
        running.cancel()

    asyncio.run(play())
