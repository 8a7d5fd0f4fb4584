"""Rounds of overlapping faults under churn. After each, the cluster must settle and be judged.

The seed fixes which faults are drawn, with their targets and lengths, but not how they interleave.
"""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from agreement import assert_plan_agrees
from barrier import catch_up

from chaos import fields as f
from chaos.at_rest import differences, published, unsettled
from chaos.checker import Checker
from chaos.faults import CHIEF, WEIGHTS
from closeknit.sandbox import SandboxError

_OUTAGE = ("cannot reach", "injected", "(re)initializing", "HTTP paths", "forbidden")
_ROUND = 100
_TIMEOUT = 110
"""Under the two minutes after which the controller would roll a stuck gang back, and hide it."""
_QUIET = 2.5
"""Longer than the controller may put off writing a status."""


class Campaign:
    def __init__(self, scene, seed, history):
        self.scene = scene
        self.checker = Checker()
        self.dealt = Counter()
        self._history = history
        self._chance = random.Random(seed)
        self._targets = set()
        self._lock = threading.Lock()

    def run(self, faults):
        over = threading.Event()
        with ThreadPoolExecutor() as pool:
            followers = [pool.submit(self._follow, each, over) for each in self.scene.ports]
            try:
                self._play(faults)
            finally:
                over.set()
            for each in followers:
                each.result()

    def _follow(self, replica, over):
        """Notes how far the leader has read, since what it has seen end is no longer a cause."""
        while not over.wait(0.3):
            if revisions := self.scene.reads(replica):
                self._note("Read", now := time.time(), revisions)
                self.checker.history.note_read(now, revisions)

    def _play(self, faults):
        self._settle()
        self.scene.users.submit_one_of_each()
        self._wait(self._not_started)
        while (left := faults - self.dealt.total()) > 0:
            self._round(self._draw(min(left, _ROUND)))
            self._compare_with_a_rebuild()
            print(time.strftime("%X"), self.dealt.total(), "faults", self.violations(), flush=True)
        self._drain()

    def _not_started(self):
        users = self.scene.users
        started = {job["kind"] for job in users.unfinished() if users.running_pods(job)}
        return [f"job lost: no {kind} has started" for kind in f.JOB_KINDS if kind not in started]

    def violations(self):
        strays = [f"written without the lease: {each}" for each in self.scene.network.strays]
        return self.checker.violations + strays

    def report(self):
        parts = (self.dealt, self.scene.network.seen, self.checker.tally)
        return "\n".join(f"{n:7} {what}" for part in parts for what, n in sorted(part.items()))

    def _draw(self, count):
        """The chief sorts come first, so that even the shortest run has each of them."""
        drawn = [] if self.dealt else list(CHIEF[:count])
        drawn += self._chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count - len(drawn))
        return drawn

    def _round(self, drawn):
        over = threading.Event()
        habits = (self.scene.users.submit, self.scene.users.submit, self.scene.users.end)
        with ThreadPoolExecutor(len(habits) + len(drawn)) as pool:
            users = [pool.submit(self._use, each, self._fork(), over) for each in habits]
            try:
                dealt = []
                for fault in drawn:
                    time.sleep(self._chance.uniform(0.1, 1.0))
                    dealt.append(pool.submit(self._deal, fault, self._fork()))
                for each in dealt:
                    each.result()
            finally:
                over.set()
            for each in users:
                each.result()

    def _note(self, *entry):
        with self._lock:
            self._history.write(json.dumps(entry) + "\n")

    def _fork(self):
        return random.Random(self._chance.random())

    def _use(self, habit, chance, over):
        while not over.wait(chance.uniform(0.2, 1.2)):
            habit(chance)

    def _deal(self, fault, chance):
        steps = fault(self.scene, chance)
        target = next(steps)
        targets = set(target) if isinstance(target, list) else {target}
        while not self._take(targets):
            time.sleep(0.1)
        try:
            if target == "replicas":  # Otherwise they would be down so much that little happened.
                self._wait(self._unready)
            for seconds in steps:
                with self._lock:
                    self.dealt[fault.__name__.replace("_", " ")] += 1
                self._note("Fault", f"{fault.__name__} {target}", seconds, time.time())
                time.sleep(seconds)
        finally:
            with self._lock:
                self._targets -= targets

    def _take(self, targets):
        with self._lock:
            if free := self._targets.isdisjoint(targets):
                self._targets |= targets
        return free

    def _wait(self, objections):
        deadline = time.monotonic() + _TIMEOUT
        while found := list(objections()):
            self._revive()
            self.scene.controllers.check()
            assert time.monotonic() < deadline, "\n".join(found)
            time.sleep(0.4)

    def _unready(self):
        ready = self.scene.leader() and all(each.is_ready() for each in self.scene.ports)
        return [] if ready else ["there is no leader and standby"]

    def _revive(self):
        """As a kubelet would. `serve` may give up on the API server only as it starts."""
        for replica in self.scene.ports:
            try:
                replica.process.check()
            except SandboxError as error:
                last = replica.process.output(1)
                if "status 2" not in str(error) or not any(each in last for each in _OUTAGE):
                    raise
                replica.kill()
                replica.process.start()

    def _read_changes(self):
        changes = self.scene.api.changes()
        for line in self.scene.log_lines():
            self._note("Log", line)
            self.checker.causes.note_log(line)
        for change in changes:
            self._note(*change)
            self.checker.see(*change)
        return changes

    def _settle(self, standby=True):
        """Returns all that is known of the state, once it is right and has stopped changing."""
        state, since = None, 0.0

        def objections():
            nonlocal state, since
            if self._read_changes():
                state = None
            if found := list(unsettled(self.checker.history)):
                return found
            if standby and (found := self._unready()):
                return found
            if state is None:
                state, since = published(self.checker.history), time.monotonic()
            if time.monotonic() - since < _QUIET:
                return ["the cluster goes on changing"]
            leads = catch_up(self.scene.sandbox, needs_leader=False)
            if not leads or (memory := self.scene.memory()) is None:
                return ["no replica leads"]
            if self._read_changes():
                state = None
                return ["the cluster goes on changing"]
            state |= memory
            return []

        self._wait(objections)
        self.checker.rest()
        self._note("Rest", time.time())
        return state

    def _compare_with_a_rebuild(self):
        live = self._settle()
        assert_plan_agrees(self.scene.sandbox)
        if leader := self.scene.leader():
            leader.kill()
            leader.process.start()
        self._wait(lambda: [] if self.scene.memory() else ["no replica leads"])
        self.checker.violations += differences(live, self._settle(standby=False))
        assert_plan_agrees(self.scene.sandbox)

    def _drain(self):
        """Every job that is left gets its turn."""

        def unfinished():
            jobs = users.unfinished()
            for job in jobs:
                if f.is_paused(job):
                    users.suspend(job, False)
                elif users.running_pods(job):
                    users.finish(job)
            return [f"job lost: {f.name_of(job)} has not had its turn" for job in jobs]

        users = self.scene.users
        self._wait(unfinished)
        self._settle()
