"""The steps from Kueue to closeknit.

Kueue's webhooks refuse every job while it is stopped, and they are deleted only once closeknit's
own are in force. So at no moment can a job start without passing one of the two queues.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError, decode, naming
from closeknit.controller.migration.move import preflight, steps
from closeknit.controller.migration.move.cluster import (
    Cluster,
    Journal,
    describe,
    feature_gates,
    list_manifests,
    read_configuration,
)
from closeknit.controller.migration.move.steps import Course
from closeknit.controller.webhook.admission_policies import WEBHOOKS, covers, read_manifest
from closeknit.controller.webhook.conversion import CRDS
from closeknit.convert.objects.kueue_configuration import Translation, translate
from closeknit.convert.objects.scheduler_policy import to_policy
from closeknit.errors import InputError
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.files.text import read_documents
from closeknit.install.builders import collection_of, manifest
from closeknit.install.bundle import chosen_parts
from closeknit.install.controller import Choices
from closeknit.install.crds import Manifest
from closeknit.kube import Client
from closeknit.model.text import listing

_STORED = kinds.WORKLOAD.versions[0]
POLICY = {
    "apiVersion": kinds.POLICY.api_version,
    "kind": kinds.POLICY.name,
    "metadata": {"name": keys.DEFAULT},
}


@dataclass(frozen=True)
class Wishes:
    """The options of a move to closeknit."""

    image: str | None
    agent: bool
    kueue_config: Path | None


async def chart_course(course: Course, inventory: Inventory, wishes: Wishes) -> None:
    """Add the steps that are still to be taken, with their blockers and warnings."""
    cluster, report = course.cluster, course.report
    known = cluster.journal
    if known and known.finished and not (cluster.webhooks or cluster.kueue_replicas):
        return
    await _check_kueue(cluster, wishes)
    config = await _translation(cluster, wishes.kueue_config)
    report.blockers += config.blockers
    report.warnings += config.warnings
    journal = await _journal(cluster, wishes)
    policy = await _policy(course, config, journal, inventory)
    flavors = await _flavors(cluster.client, inventory)
    names = [each["metadata"]["name"] for each in flavors]
    journal.flavors = sorted({*journal.flavors, *names})
    report.warnings += preflight.ownership_warnings(cluster, flavors)
    await preflight.check_kinds(cluster, config, report)
    await preflight.check_operators(cluster.client, inventory, report)
    preflight.check_outcome(inventory, config, report)

    client, write = cluster.client, partial(steps.write_journal, cluster)
    course.add("record", f"Record in {cluster.home} how to go back.", partial(write, journal))
    _rewrite_old_objects(course)
    # Kueue's webhooks must answer for a flavor to be changed, or else have gone.
    early = not cluster.webhooks or bool(cluster.kueue.get("status", {}).get("readyReplicas"))
    text = "Mark each flavor that has no topology as quota-only."
    mark = partial(steps.mark_flavors, client, names, keys.QUOTA_ONLY)
    if flavors and early:
        course.add("mark-flavors", text, mark, map(describe, flavors))
    await _switch(course, journal, policy, config)
    if flavors and not early:
        course.add("mark-flavors", text, mark, map(describe, flavors))
    done = replace(journal, finished=True)
    course.add("finish", "Record that the move is complete.", partial(write, done))


async def _check_kueue(cluster: Cluster, wishes: Wishes) -> None:
    if not (cluster.webhooks or cluster.journal):
        raise InputError(
            "Kueue's webhooks are not in this cluster, so there is nothing to move; "
            "`closeknit manifests` prints a fresh installation"
        )
    stored = {v["name"] for crd in cluster.crds for v in crd["spec"]["versions"] if v["storage"]}
    if stored != {_STORED}:
        raise InputError(f"Kueue does not store its objects as {_STORED}; upgrade it first")
    if not cluster.kueue and await steps.kueue_leads(cluster.client):
        raise InputError("no Deployment is behind Kueue's webhooks; stop Kueue yourself first")
    if not (cluster.kueue or wishes.kueue_config):
        raise InputError("Kueue has no Deployment; give its Configuration with --kueue-config")


async def _translation(cluster: Cluster, file: Path | None) -> Translation:
    kueue = cluster.kueue
    namespace = kueue["metadata"]["namespace"] if kueue else "kueue-system"
    try:
        if file:
            tree = next(iter(read_documents(str(file))), None)
        else:
            tree = await read_configuration(cluster.client, kueue)
        found = translate(tree, namespace, feature_gates(kueue))
        policy = decode(kinds.POLICY, POLICY | {"spec": found.spec})
        with naming(policy):
            to_policy(policy)
    except InputError as error:
        problem = error.problem.replace("spec.", "") if isinstance(error, ObjectError) else error
        raise InputError(f"{file or 'the Configuration of Kueue'}: {problem}") from None
    return found


async def _journal(cluster: Cluster, wishes: Wishes) -> Journal:
    """The journal of an interrupted move is added to, since Kueue may no longer show all of it."""
    journal = replace(cluster.journal or Journal(), finished=False)
    if meta := cluster.kueue.get("metadata"):
        journal.kueue_namespace, journal.kueue_deployment = meta["namespace"], meta["name"]
    journal.replicas = cluster.kueue_replicas or journal.replicas
    live = (_as_written(each, cluster.home) for each in (*cluster.webhooks, *cluster.api_services))
    journal.removed = list({describe(each): each for each in (*journal.removed, *live)}.values())
    installed = cluster.ours or await cluster.lease_is_held()
    journal.image = wishes.image or journal.image or ("" if installed else Choices().image)
    journal.agent |= wishes.agent
    if wishes.agent and not journal.image:
        raise InputError("closeknit is installed already; to add the agent, give --image too")
    return journal


def _as_written(obj: Manifest, home: str) -> Manifest:
    kept = ("name", "labels", "annotations")
    meta = {key: value for key, value in obj["metadata"].items() if key in kept}
    bare = {key: value for key, value in obj.items() if key != "status"}
    return steps.sparing(bare, home, spared=False) | {"metadata": meta}


async def _policy(
    course: Course, config: Translation, journal: Journal, inventory: Inventory
) -> Manifest | None:
    """The policy to write, if any. What an administrator has set in one already is kept."""
    stored = await read_manifest(course.cluster.client, POLICY)
    spec = stored.get("spec", {})
    if not stored or steps.is_as_written(spec, journal.policy):
        wanted = config.spec
        journal.policy = wanted
    else:
        wanted = config.spec | spec
        if other := [name for name in config.spec if not covers(wanted[name], config.spec[name])]:
            course.report.warnings.append(
                f"The SchedulerPolicy keeps its own {listing(other, 10)}, "
                "although Kueue's Configuration differs."
            )
    course.report.policy = POLICY | {"spec": wanted}
    policy = decode(kinds.POLICY, course.report.policy)
    with naming(policy):
        to_policy(policy)
    if any(each.metadata.name == keys.DEFAULT for each in inventory.of(kinds.POLICY)):
        inventory.amend(policy)
    else:
        inventory.add(policy, CLUSTER)
    return None if stored and wanted == spec else course.report.policy


async def _flavors(client: Client, inventory: Inventory) -> list[Manifest]:
    """The flavors to mark. They are marked in the inventory at once."""
    kind, chosen = kinds.FLAVOR, set()
    for each in inventory.of(kind):
        if not each.spec.topology_name and keys.PLACEMENT not in each.metadata.annotations:
            notes = each.metadata.annotations | {keys.PLACEMENT: keys.QUOTA_ONLY}
            inventory.amend(replace(each, metadata=replace(each.metadata, annotations=notes)))
            chosen.add(each.metadata.name)
    everything = await list_manifests(client, kind.api_version, kind.name, kind.path())
    return [each for each in everything if each["metadata"]["name"] in chosen]


def _rewrite_old_objects(course: Course) -> None:
    """Reading an object that is stored in an older version would depend on a running webhook."""
    client = course.cluster.client
    old = [crd for crd in course.cluster.crds if crd["status"]["storedVersions"] != [_STORED]]

    async def rewrite() -> None:
        for crd in old:
            root, plural = f"/apis/{kinds.WORKLOAD.api_version}", crd["spec"]["names"]["plural"]
            for item in await client.items(f"{root}/{plural}"):
                meta = msgspec.json.decode(item)["metadata"]
                scope = f"/namespaces/{meta['namespace']}" if meta.get("namespace") else ""
                await steps.patch_if_present(client, f"{root}{scope}/{plural}/{meta['name']}", {})
            status = {"status": {"storedVersions": [_STORED]}}
            await client.patch(f"{CRDS}/{crd['metadata']['name']}/status", status)

    if old:
        text = f"Store Kueue's older objects as {_STORED}."
        course.add("rewrite-objects", text, rewrite, map(describe, old))


async def _switch(
    course: Course, journal: Journal, policy: Manifest | None, config: Translation
) -> None:
    cluster, client = course.cluster, course.cluster.client
    choices = Choices(cluster.home, journal.image, kueue_crds=False, agent=journal.agent)
    bundle = chosen_parts(choices)
    crds, guards, (webhooks,) = bundle.pop("crds"), bundle.pop("guards"), bundle.pop("webhooks")
    if any(each != steps.sparing(each, cluster.home, spared=True) for each in cluster.webhooks):
        text = f"Keep Kueue's webhooks away from closeknit's own pods, in {cluster.home}."
        course.add("spare-namespace", text, partial(steps.spare, cluster, spared=True))
    if journal.image or policy:
        text = "Install closeknit's own CRDs."
        if journal.image or not await read_manifest(client, crds[0]):
            course.add("install-crds", text, partial(steps.apply, client, crds))
    if policy:
        text = "Write the SchedulerPolicy that behaves as Kueue's Configuration does."
        course.add("write-policy", text, partial(_write_policy, course, policy))
    # closeknit stands aside only for a Kueue whose lease it knows.
    if not config.has_usual_lease:
        _stop_kueue(course)
    if journal.image:
        rest = [each for part in bundle.values() for each in part]
        agent = "with" if journal.agent else "without"
        text = f"Install {journal.image} in {cluster.home}, {agent} the node agent."
        course.add("install", text, partial(_install, client, rest, webhooks))
    if config.has_usual_lease:
        if cluster.kueue_replicas and (journal.image or cluster.ours):
            text = "Wait for closeknit's pods to run. They do nothing while Kueue runs."
            course.add("await-pods", text, partial(_await_pods, course))
        _stop_kueue(course)
    text = "Wait for closeknit to lead, with its webhooks registered."
    course.add("await-closeknit", text, partial(_await_closeknit, course))
    if journal.image:
        text = "Install the admission policies that keep jobs from bypassing the queue."
        course.add("install-guards", text, partial(steps.apply, client, guards))
    if gone := [*cluster.webhooks, *cluster.api_services]:
        text = "Delete Kueue's webhooks and its visibility API. New jobs are accepted again."
        course.add(
            "delete-webhooks", text, partial(steps.delete, client, gone), map(describe, gone)
        )


async def _write_policy(course: Course, policy: Manifest) -> None:
    client = course.cluster.client

    async def is_served() -> bool:
        return bool(await client.get(kinds.POLICY.path()))

    await course.until(is_served, "the cluster does not serve SchedulerPolicies")
    await steps.apply(client, [policy])


async def _install(client: Client, manifests: list[Manifest], webhooks: Manifest) -> None:
    """The leader fills the webhooks in. Until there is one, they would refuse Kueue's jobs."""
    if not await read_manifest(client, webhooks):
        await client.create(collection_of(webhooks), webhooks | {"webhooks": []})
    await steps.apply(client, manifests)


async def _await_pods(course: Course) -> None:
    client, home = course.cluster.client, course.cluster.home

    async def have_started() -> bool:
        ours = await read_manifest(client, manifest("apps/v1", "Deployment", namespace=home))
        pods = await steps.pods_of(client, ours) if ours else []
        statuses = (each for pod in pods for each in pod["status"].get("containerStatuses", ()))
        return any("running" in each["state"] and each.get("started", True) for each in statuses)

    await course.until(
        have_started, f"no pod of closeknit's has started; see `kubectl -n {home} describe pods`"
    )


def _stop_kueue(course: Course) -> None:
    client, kueue = course.cluster.client, course.cluster.kueue

    async def has_stopped() -> bool:
        return not await steps.pods_of(client, kueue)

    async def stop() -> None:
        await steps.scale(client, kueue, 0)
        await course.until(has_stopped, f"{describe(kueue)} still has pods")

    if course.cluster.kueue_replicas or kueue.get("status", {}).get("replicas"):
        text = "Stop Kueue. Until its webhooks are deleted, they refuse new jobs and pods."
        course.add("stop-kueue", text, stop, [describe(kueue)])


async def _await_closeknit(course: Course) -> None:
    cluster, client = course.cluster, course.cluster.client
    ours = manifest("apps/v1", "Deployment", namespace=cluster.home)

    async def leads() -> bool:
        if await steps.kueue_leads(client) or not await cluster.lease_is_held():
            return False
        hooks = (await read_manifest(client, WEBHOOKS)).get("webhooks")
        called = hooks[0]["clientConfig"] if hooks else {}
        return "caBundle" in called and ("url" in called or await steps.is_available(client, ours))

    logs = f"kubectl -n {cluster.home} logs deployment/closeknit"
    await course.until(leads, f"closeknit does not lead; see `{logs}`")
