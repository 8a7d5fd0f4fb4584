// The pages that list queues, jobs and unwell nodes.

const REASONS = { TopologyPlacementFailed: "No room in its shape", PendingEvaluation: "Awaiting its turn" };
const reasonWords = (reason) => REASONS[reason] ?? spaced(reason);

function reasonBadges(job) {
  return html("span", {},
    job.never ? badge("Never fits", "bad") : badge(reasonWords(job.reason ?? "Waiting"), job.reason === "CanStart" ? "good" : "faint"),
    job.held ? badge("Room held", "warn") : "");
}

function lineTable(cluster, jobs, most) {
  return table([">Place", "Waiting", ">GPUs", ">Priority", ">Age", "Reason", "Why"], jobs, (job) => [
    job.place ? count(job.place) : "", jobLink(job), count(job.gpus), String(job.priority),
    duration(cluster.now - job.since), reasonBadges(job), note(job.message ?? ""),
  ], most);
}

function queueCard(cluster, queue, most) {
  const colour = cluster.colourOf(queue.name);
  const line = cluster.waiting.filter((job) => job.queue === queue.name);
  const running = cluster.jobs.filter((job) => job.running && job.queue === queue.name).length;
  const facts = [queue.cohort && `cohort ${queue.cohort}`, queue.strategy,
    `${cluster.namespace ? "your jobs: " : ""}${count(running)} running, ${count(line.length)} waiting`];
  return card(html("span", {}, dot(colour), link(queue.name, "queues", queue.name)),
    note(facts.filter(Boolean).join(" \u00b7 ")),
    queue.problem ? html("p", {}, badge("Admits nothing", "bad"), queue.problem) : "",
    table(["Flavor", "Resource", ">Quota", ">In use", ">Borrowed", "Share of quota"], queue.allowances,
      (each) => [each.flavor, each.resource, ...each.spelt, meter(each, colour)]),
    line.length ? lineTable(cluster, line, most) : "");
}

function queuesPage(only) {
  return plainPage((cluster) => {
    const queues = cluster.queues.filter(({ name }) => !only || name === only);
    const lost = only ? [] : cluster.waiting.filter((job) => !cluster.colours.has(job.queue));
    return [
      html("h1", {}, "Queues"),
      queues.length ? "" : note(only ? `There is no ClusterQueue ${only}.` : "There is no ClusterQueue."),
      ...queues.map((queue) => queueCard(cluster, queue, only ? 1000 : 10)),
      cardOf("In no ClusterQueue", lost, (jobs) => lineTable(cluster, jobs)),
    ];
  });
}

/** The search is kept in the address, so that Back returns to it. */
function jobsPage(...searched) {
  const [search, results] = [html("input", { type: "search", placeholder: "Job or queue" }), html("div")];
  const element = html("div", { class: "stack" },
    html("div", { class: "controls" }, html("h1", {}, "Jobs"), html("label", {}, "Find ", search)), results);
  search.value = searched.join("/");

  function update(cluster) {
    const wanted = search.value.trim().toLowerCase();
    const jobs = cluster.jobs.filter((job) => `${job.ref} ${job.queue}`.toLowerCase().includes(wanted));
    const headings = ["Job", "Queue", "State", ">GPUs", ">Priority", ">For", "Spans", ">Bandwidth penalty"];
    redraw(results, card(plural(jobs.length, "job"), table(headings, jobs.sort(troubledThenLargest), (job) => [
      jobLink(job), html("span", {}, dot(cluster.colourOf(job.queue)), job.queue),
      job.running ? html("div", {}, runningBadge(job), job.trouble ? note(job.trouble.message) : "") : reasonBadges(job),
      count(job.gpus), String(job.priority), duration(cluster.now - job.since),
      job.span ? unbroken(spanWords(job.span)) : "", job.penalty === undefined ? "" : percent(job.penalty),
    ])));
  }

  search.addEventListener("input", () => {
    history.replaceState(null, "", address("jobs", ...search.value.split("/")));
    if (current) refresh();
  });
  return { element, update };
}

const troubledThenLargest = (a, b) => Boolean(b.trouble) - Boolean(a.trouble) || b.gpus - a.gpus;

function healthPage() {
  return plainPage((cluster) => {
    if (cluster.namespace) return [html("h1", {}, "Node health"), note("This page is for visitors who may see all namespaces.")];
    const nodes = [...cluster.nodes.values()];
    const having = (state) => nodes.filter((node) => statesOf(node).includes(state));
    const unwell = ["faulty", "suspect"].flatMap(having);
    const aside = nodes.filter((node) => node.spare || node.maintenance || (node.state === "cordoned" && !isUnwell(node)));
    const stateTile = (state, detail) =>
      tile(STATES[state].word, count(having(state).length), detail, having(state).length ? STATES[state].tone : "");
    const list = (each) => table(["Node", "Where", "State", "Evidence", "Jobs"], each, (node) => [
      nodeLink(node.name), domainLink(node), stateBadges(node), node.evidence.length ? prose(node.evidence.join("; ")) : "", occupantList(node),
    ], 1000);
    return [
      html("h1", {}, "Node health"),
      tiles(
        tile("healthy", count(nodes.length - unwell.length), `of ${plural(nodes.length, "node")}`),
        stateTile("suspect", "jobs get these last"),
        stateTile("faulty", "jobs are kept off these"),
        stateTile("notReady", "also counted as suspect or faulty"),
        stateTile("cordoned", "also counted as healthy or suspect")),
      card("Unwell nodes", unwell.length ? list(unwell) : note("Every node is healthy.")),
      cardOf("Spares, cordoned nodes and nodes in maintenance", aside, list),
      cardOf("Warnings", cluster.warnings, bullets),
    ];
  });
}

function domainLink({ tree, path }) {
  return link(path.join(" / ") || tree.name, "racks", tree.name, ...path);
}
