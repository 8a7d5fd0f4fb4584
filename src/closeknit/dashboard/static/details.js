// The pages of one job and of one node.

const VERDICTS = {
  running: ["Running", "good"],
  admitted: ["Can start now", "good"],
  pending: ["Waiting", "warn"],
  invalid: ["Invalid", "bad"],
};

/** What `why` says of a job, real or supposed, with its racks drawn. */
class AnswerView {
  constructor() {
    [this.summary, this.rest] = [html("div", { class: "stack" }), html("div", { class: "stack" })];
    this.view = new RackView(() => 380, (node) => { location.hash = address("node", node.name); });
    this.racks = card("Its racks", this.view.element, html("ul", { class: "key" },
      ...[["this job", "--series-0"], ["to be evicted", "--warn"], ["other work", "--other"], ["idle", "--idle"]]
        .map(([label, colour]) => keyEntry(label, { style: `background:var(${colour})` })),
      keyEntry("nodes chosen or held for it", { style: "border:1.5px solid var(--held)" })));
    this.racks.hidden = true;
    this.element = html("div", { class: "stack" }, this.summary, this.racks, this.rest);
  }

  show(cluster, answer, trouble) {
    redraw(this.summary, ...(answer ? answerSummary(answer, trouble) : []));
    redraw(this.rest, ...(answer ? answerCards(cluster, answer) : []));
    const names = new Set(answer ? [...answer.pods.map((pod) => pod.node), ...answer.hold?.nodes ?? []] : []);
    const rackOf = (node) => JSON.stringify([node.tree.name, node.path]);
    const racks = new Set([...names].map((name) => cluster.nodes.get(name)).filter(Boolean).map(rackOf));
    this.racks.hidden = !racks.size;
    if (!racks.size) return;
    const nodes = [...cluster.nodes.values()].filter((node) => racks.has(rackOf(node)));
    const ref = `${answer.namespace}/${answer.name}`;
    const colourOf = (name) => `var(${name === ref ? "--series-0" : answer.evicts.includes(name) ? "--warn" : "--other"})`;
    const ranks = new Map(rankRuns(answer.pods).map((run) => [run.node, `rank ${rankWords(run)}`]));
    this.view.draw(nodes, (node) => {
      const state = nodeState(node, ({ name }) =>
        ({ colour: colourOf(name), ...(name === ref && { caption: ranks.get(node.name) }) }));
      if (!names.has(node.name) || answer.state === "running") return state;
      return { ...state, outline: "var(--held)", idle: answer.state === "admitted" ? "var(--series-0)" : state.idle };
    });
  }
}

/** `trouble` is the overview's account of a running job that is stalled or about to be stopped. */
function answerSummary(answer, trouble) {
  const { bandwidth, position, expectedStart } = answer;
  const span = Object.entries(answer.spans);
  const state = trouble
    ? [runningBadge({ trouble })]
    : [badge(...VERDICTS[answer.state]), answer.neverFits ? badge("Never fits", "bad") : "", answer.reason ? reasonWords(answer.reason) : ""];
  const rest = () => answer.message.split(/(?<=\.) /).filter((sentence) => !trouble.message.includes(sentence)).join(" ");
  const told = !trouble || answer.message.includes(trouble.message)
    ? [prose(answer.message)]
    : [prose(trouble.message), note(answer.swaps.length ? "The map and the ranks below are as they will be after the swap." : rest())];
  return [
    html("section", { class: "card verdict" }, html("h2", {}, ...state), ...told),
    tiles(
      tile("GPUs", count(answer.gpus), `${answer.queue || "no queue"}, priority ${answer.priority}`),
      span.length ? tile("Nodes", count(span.at(-1)[1]), spanWords(span.slice(0, -1))) : "",
      position ? tile("Place in line", count(position), expectedStart ? `should start by ${moment(Date.parse(expectedStart) / 1000)}` : "") : "",
      ...(bandwidth ? [
        tile("Slowest link", `${count(bandwidth.slowestLinkGBps)} GB/s`, "for each GPU"),
        tile("All-reduce, estimated", `${count(bandwidth.allReduceGBps)} GB/s`, `best shape: ${count(bandwidth.bestAllReduceGBps)} GB/s`),
        tile("Bandwidth penalty", percent(bandwidth.penalty), "against the best shape", bandwidth.penalty ? "warn" : ""),
      ] : [span.length && answer.gpus > 1 ? tile("Bandwidth", "unknown", "the SchedulerPolicy has no linkRates for it") : ""])),
  ];
}

function answerCards(cluster, answer) {
  const cost = ({ lostGPUHours: lost }) => lost === undefined || lost === null ? "" : ` That would lose ${count(lost)} GPU-hours of work.`;
  return [
    cardOf("It would evict", answer.victims, (victims) =>
      table(["Job", ">GPUs", ">Priority", ">GPU-hours lost", "Cause", "Then"], victims, (each) => [
        cluster.jobNamed(each.job), count(each.gpus), String(each.priority), count(each.lostGPUHours),
        each.cause, each.restartsAtOnce ? "starts elsewhere" : "waits",
      ])),
    cardOf("What would help", answer.remedies, (all) => bullets(all.map((each) => each.message + cost(each)))),
    cardOf("In the way", answer.blockers, (blockers) => table(["Where", "What", "How"], blockers, (each) =>
      [each.domain ?? "", each.kind === "node" ? nodeLink(each.name) : cluster.jobNamed(each.name), prose(each.message)])),
    cardOf("Warnings", answer.warnings, bullets),
    cardOf("Ranks", rankRuns(answer.pods), (runs) =>
      table(["Pod set", ">Ranks", "Node", "Where", "State"], runs, (run) => {
        const node = cluster.nodes.get(run.node);
        return [run.podSet, rankWords(run), nodeLink(run.node), node ? domainLink(node) : "", node ? stateBadges(node) : ""];
      }, 4096)),
  ];
}

const rankWords = ({ rank, last }) => rank === last ? String(rank) : `${rank}\u2013${last}`;

/** One entry for the ranks that share a node. */
function rankRuns(pods) {
  const runs = [];
  for (const pod of pods) {
    const run = runs.at(-1);
    if (run?.node === pod.node && run.podSet === pod.podSet) run.last = pod.rank;
    else runs.push({ ...pod, last: pod.rank });
  }
  return runs;
}

/** The address holds `namespace/name`, a name alone, or the `namespace/name` of the job's Workload. */
function jobPage(...parts) {
  const name = parts.join("/");
  const [title, past, view] = [html("div"), html("div"), new AnswerView()];
  const element = html("div", { class: "stack" }, title, html("div", { class: "split" }, view.element, past));

  async function update(cluster) {
    const jobs = cluster.jobsCalled(name);
    const lately = cluster.recent.findLast(({ job }) => job === name || job.endsWith(`/${name}`));
    const key = jobs[0]?.key ?? lately?.key ?? name;
    const { answer, history } = jobs.length > 1 ? { history: [] } : await ask("job", { name: key });
    const gone = history.length || lately ? "It has finished, or no longer exists." : "No job of this name is running or waiting.";
    const choices = () => card("Several jobs have this name", bullets(jobs.map((job) => html("span", {}, jobLink(job), ` (Workload ${job.key})`))));
    redraw(title, html("h1", {}, answer ? `${answer.kind} ${answer.namespace}/${answer.name}` : history[0]?.job ?? name),
      jobs.length > 1 ? choices() : answer ? "" : note(gone));
    view.show(cluster, answer, cluster.byKey.get(key)?.trouble);
    redraw(past, cardOf("History", history.reverse(), (all) => feed(all.map(({ at, event, message }) =>
      html("li", {}, html("div", { class: "row note" }, eventBadge(event), moment(at)), html("p", {}, message))))));
  }

  return { element, update };
}

function nodePage(name) {
  const page = plainPage(async (cluster) => {
    const usage = cluster.nodes.get(name);
    page.up = usage && address("racks", usage.tree.name, ...usage.path);
    const title = html("h1", {}, `Node ${name}`);
    // A node's labels and conditions are closed to a visitor from one namespace.
    if (cluster.namespace && usage) return [title, ...usageParts(cluster, usage)];
    const { node, health } = cluster.namespace ? {} : await ask("node", { name });
    if (!node) return [title, note("There is no such node now.")];
    const pairs = (heading) => (entries) => table([heading, "Value"], entries, ([key, value]) => [key, String(value)]);
    return [
      title,
      ...(usage ? usageParts(cluster, usage) : []),
      card(`Health: ${health.verdict}`, health.evidence.length ? bullets(health.evidence) : note("The node shows no sign of a fault.")),
      cardOf("Conditions", node.conditions, (all) => table(["Type", "Status", "Since", "Message"], all,
        ({ type, status, since, message }) => [type, status, since ? moment(since) : "", message ? prose(message) : ""])),
      cardOf("Taints", node.taints, (all) => table(["Key", "Value", "Effect"], all, (t) => [t.key, t.value, t.effect])),
      cardOf("Labels", Object.entries(node.labels).sort(), pairs("Label")),
    ];
  });
  page.leave = () => location.hash === page.up && { onMap: true, node: name };
  return page;
}

function usageParts(cluster, usage) {
  const cells = usage.tenants.flatMap((occupant) => Array(Math.min(occupant.gpus, usage.gpus)).fill(occupant));
  const cell = (_, at) => html("li", { style: `border-color:${cells[at] ? cluster.colourOf(cells[at].queue) : "var(--idle)"}` },
    cells[at] ? cluster.jobNamed(cells[at].name) : "idle");
  return [
    html("p", {}, stateBadges(usage), "In ", domainLink(usage), ". ",
      ...(usage.heldFor ? ["Held for ", cluster.jobNamed(usage.heldFor), ". "] : []),
      usage.booking ? `In Booking ${usage.booking}. ` : "",
      usage.nextBooking ? `Picked for the coming Booking ${usage.nextBooking}. ` : "",
      usage.maintenance ? `In maintenance window ${usage.maintenance}.` : ""),
    card(`${count(usage.used)} of ${plural(usage.gpus, "GPU")} in use`,
      html("ul", { class: "gpus" }, ...Array.from({ length: Math.min(usage.gpus, MAX_ROWS) }, cell))),
  ];
}
