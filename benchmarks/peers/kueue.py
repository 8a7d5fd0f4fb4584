"""Kueue and closeknit, which take the same manifests."""

from typing import ClassVar

from closeknit.sandbox import objects
from peers.interface import CannotExpress, Scheduler, batch_job, priority_class
from peers.kueue_process import Peer


class _TakesKueuesManifests(Scheduler):
    """It admits suspended Jobs, and kube-scheduler binds their pods."""

    def manifests(self, job):
        return [
            batch_job(
                job,
                queue=job.queue,
                priority_class=priority_class(job.priority),
                required=job.required,
                preferred=job.preferred,
                slices=job.rack_slice and (objects.RACK, job.rack_slice),
            )
        ]

    def configuration(self):
        """The topology, the priorities and the queues."""
        setup, made = self.setup, objects.fabric()
        for value in setup.priorities:
            made.append(objects.kueue("WorkloadPriorityClass", priority_class(value), value=value))
        borrowing = any(queue.limit for queue in setup.queues)
        spec = {"cohortName": "all"} if borrowing else {}
        if setup.preemption:
            spec["preemption"] = {
                "withinClusterQueue": "LowerPriority",
                "reclaimWithinCohort": "Any" if borrowing else "Never",
            }
        for queue in setup.queues:
            cluster_queue, local_queue = objects.queue(queue.name, queue.gpus, **spec)
            if borrowing:
                (quota,) = cluster_queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
                quota["borrowingLimit"] = (queue.limit or queue.gpus) - queue.gpus
            made += cluster_queue, local_queue
        return made

    def _configure(self):
        def active():
            statuses = (queue.get("status", {}) for queue in self.cluster.list("LocalQueue"))
            conditions = (each for status in statuses for each in status.get("conditions", ()))
            count = sum((each["type"], each["status"]) == ("Active", "True") for each in conditions)
            return count == len(self.setup.queues)

        self.cluster.apply(self.configuration())
        self.wait_until(active, "activate the queues")


class Kueue(_TakesKueuesManifests):
    """Kueue with its default feature gates, which include topology-aware scheduling."""

    name = "Kueue"
    paths: ClassVar = {
        "--kueue": "Kueue's manager",
        "--kueue-checkout": "Kueue's source. closeknit then runs on Kueue's CRDs too",
    }

    def start(self):
        strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
        fair = {"fairSharing": {"preemptionStrategies": strategies}}
        settings = fair if self.setup.fair_sharing else {}
        peer = Peer(self.cluster, self.args.kueue, self.args.kueue_checkout, settings).start()
        self.processes.append(peer.process)
        self._configure()

    def manifests(self, job):
        if job.spread:
            raise CannotExpress("Kueue chooses nodes without reading topology spread constraints")
        return super().manifests(job)


class Closeknit(_TakesKueuesManifests):
    """`closeknit serve`. Given Kueue's checkout, it runs on Kueue's CRDs, as after a migration."""

    name = "closeknit"

    def start(self):
        if checkout := self.args.kueue_checkout:
            self.cluster.apply(self.cluster.closeknit("manifests", "--crds", "--no-kueue-crds"))
            self.apply_crds(checkout / "config/components/crd/bases")
        self.cluster.install_crds()
        self.launch()
        self._configure()

    def launch(self):
        self.serve = self.cluster.serve(wait=False)
        self.processes.append(self.serve.process)
        self.wait_until(self.serve.is_ready, "be ready")

    def configuration(self):
        fair = {"fairSharing": {"enabled": True}} if self.setup.fair_sharing else {}
        spec = {**fair, **self.setup.policy}
        return [*([objects.policy(**spec)] if spec else []), *super().configuration()]
