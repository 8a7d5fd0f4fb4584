"""The steps from closeknit back to Kueue.

closeknit's webhooks refuse queued jobs while it is stopped, and they are deleted only once Kueue's
are back. Nothing here needs closeknit to be running.
"""

from functools import partial

from msgspec.structs import replace

from closeknit.controller.migration.move import preflight, steps
from closeknit.controller.migration.move.cluster import Cluster, Journal, describe, journal_map
from closeknit.controller.migration.move.forward import POLICY
from closeknit.controller.migration.move.steps import Course
from closeknit.controller.migration.uninstall import delete_installation, wait_until_stopped
from closeknit.controller.webhook.admission_policies import WEBHOOKS, read_manifest
from closeknit.controller.webhook.conversion import give_back_conversion
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory
from closeknit.install.admission_policies import admission_policies
from closeknit.install.builders import collection_of, manifest, path_of
from closeknit.views.uninstall import Removal


async def chart_course(course: Course, inventory: Inventory) -> None:
    """Add the steps that are still to be taken, with their blockers and warnings."""
    cluster, client, journal = course.cluster, course.cluster.client, course.cluster.journal
    if journal is None:
        if cluster.webhooks and not cluster.ours:
            return
        raise InputError(
            f"there is no {describe(journal_map(cluster.home))}, so this command did not move "
            "the cluster; the manual says how to go back by hand"
        )
    if journal.kueue_deployment and not cluster.kueue:
        named = f"{journal.kueue_namespace}/{journal.kueue_deployment}"
        raise InputError(f"Kueue's Deployment {named} has gone; install Kueue again first")
    preflight.check_return(inventory, course.report)
    for tool in preflight.owned([cluster.ours]):
        course.report.warnings.append(f"{tool} manages closeknit. Remove it there afterwards.")

    text = "Stop closeknit. Until Kueue runs, queued jobs are refused."
    course.add("stop-closeknit", text, partial(_stop_closeknit, cluster, journal))
    text = "Restore Kueue's webhooks, its conversion of v1beta1 and its visibility API."
    restore = partial(_restore, cluster, journal)
    course.add("restore-webhooks", text, restore, map(describe, journal.removed))
    ours = [*admission_policies(""), WEBHOOKS]
    text = "Delete closeknit's webhooks and admission policies."
    course.add("delete-webhooks", text, partial(steps.delete, client, ours))
    text = (
        "Start Kueue, and wait until it is ready." if cluster.kueue else "Wait for Kueue to lead."
    )
    course.add("start-kueue", text, partial(_start_kueue, course, journal))
    if journal.flavors:
        text, unmark = (
            "Unmark the flavors.",
            partial(steps.mark_flavors, client, journal.flavors, None),
        )
        course.add("unmark-flavors", text, unmark, (f"ResourceFlavor {n}" for n in journal.flavors))
    policy = await read_manifest(client, POLICY)
    if policy and steps.is_as_written(policy.get("spec", {}), journal.policy):
        text = "Delete the SchedulerPolicy that the move wrote."
        course.add("delete-policy", text, partial(steps.delete, client, [POLICY]))
    text = "Delete the rest of closeknit, except its CRDs and its namespace."
    course.add("uninstall", text, partial(_uninstall, cluster))


async def _stop_closeknit(cluster: Cluster, journal: Journal) -> None:
    """The journal is written first, so that a change of mind from here on installs it again."""
    containers = cluster.ours["spec"]["template"]["spec"]["containers"] if cluster.ours else ()
    image = next((each["image"] for each in containers), journal.image)
    await steps.write_journal(cluster, replace(journal, finished=False, image=image))
    if cluster.ours:
        await steps.scale(cluster.client, cluster.ours, 0)
    lease = manifest("coordination.k8s.io/v1", "Lease", namespace=cluster.home)
    await wait_until_stopped(cluster.client, lease, stopping=bool(cluster.ours))


async def _restore(cluster: Cluster, journal: Journal) -> None:
    await steps.spare(cluster, spared=False)
    for each in journal.removed:
        if not await cluster.client.get(path_of(each)):
            await cluster.client.create(collection_of(each), each)
    await give_back_conversion(cluster.client)


async def _start_kueue(course: Course, journal: Journal) -> None:
    client, kueue = course.cluster.client, course.cluster.kueue
    if not kueue:
        await course.until(partial(steps.kueue_leads, client), "Kueue does not lead; start it")
        return
    await steps.scale(client, kueue, course.cluster.kueue_replicas or journal.replicas)
    await course.until(
        partial(steps.is_available, client, kueue), f"{describe(kueue)} is not ready"
    )


async def _uninstall(cluster: Cluster) -> None:
    removal = Removal(applied=True)
    await delete_installation(cluster.client, cluster.home, removal)
    if removal.failures:
        raise InputError(f"cannot delete {removal.failures[0]}")
    await steps.delete(cluster.client, [journal_map(cluster.home)])
