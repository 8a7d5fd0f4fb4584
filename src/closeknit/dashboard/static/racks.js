// The first page: the racks, from a whole topology down to one, beside the queues and the latest news.

const COLOURINGS = {
  queue: (cluster, { queue }) => ({ colour: cluster.colourOf(queue) }),
  job: (cluster, { name, gang }) => ({ colour: gang ? calmColour(name) : "var(--other)" }),
};
const ROOM_UNDER_THE_MAP = 50;
let colouring = "queue";

function racksPage(treeName, ...path) {
  const [top, side, crumbs, key, below] =
    ["div", "aside", "nav", "div", "div"].map((tag) => html(tag, { class: "stack" }));
  crumbs.setAttribute("aria-label", "Zoom");
  let [cluster, tree, domain] = [];
  const roomLeft = () => innerHeight - view.element.offsetTop - ROOM_UNDER_THE_MAP;
  const view = new RackView(() => Math.max(360, roomLeft()), (node) => {
    location.hash = domain.nodes.length
      ? address("node", node.name)
      : address("racks", tree.name, ...node.path.slice(0, path.length + 1));
  });
  const choice = html("select", {}, ...Object.keys(COLOURINGS).map((name) => html("option", {}, name)));
  choice.value = colouring;
  choice.addEventListener("change", () => {
    colouring = choice.value;
    refresh();
  });
  const finder = new RoomFinder();
  const controls = html("div", { class: "controls" }, crumbs, finder.control, html("label", {}, "Colour by ", choice));
  const mapCard = html("section", { class: "card" }, controls, finder.element, view.element, key);
  const element = html("div", { class: "stack" }, top,
    html("div", { class: "split" }, html("div", { class: "stack" }, mapCard, below), side));

  async function update(latest) {
    cluster = latest;
    tree = treeName ? cluster.halls.find((each) => each.name === treeName) : cluster.halls[0];
    if (!await finder.update(tree)) return;
    domain = path.reduce((outer, name) => outer?.domains.find((d) => d.path.at(-1) === name), tree?.root);
    const nodes = domain ? nodesIn(domain) : [];
    const missing = note(treeName ? "There is no such domain now." : "There are no GPU nodes.");
    redraw(top, ...headlines(cluster, tree));
    redraw(crumbs, zoomTrail(cluster, tree, path));
    redraw(key, domain ? mapKey(cluster, nodes, finder) : missing);
    redraw(side, troubleCard(cluster), queuesCard(cluster), lineCard(cluster), recentCard(cluster), warningsLink(cluster));
    redraw(below, domain && insideCard(tree, domain, finder), tree && slotsCard(cluster, tree));
    view.draw(nodes, (node) => finder.mark(node, nodeState(node, (occupant) => COLOURINGS[colouring](cluster, occupant))));
  }

  function leave() {
    const onMap = document.activeElement === view.map?.canvas;
    // Only the keyboard needs its node kept. After a tap, the node's tooltip would cover the map.
    return { y: mapCard.getBoundingClientRect().top, onMap, node: onMap && !view.map.pointed && view.map.selectedName };
  }

  /** After a zoom, the map stays where it was on the screen, or moves up until all of it shows. */
  function enter({ y = innerHeight, onMap, node }) {
    const { top: now, height } = mapCard.getBoundingClientRect();
    const fits = innerWidth > 900 ? y : Math.min(y, innerHeight - height);
    if (onMap || treeName) scrollBy(0, now - Math.max(0, fits));
    if (onMap) view.map?.focusOn(node);
  }

  const up = treeName && address("racks", ...(path.length ? [treeName] : []), ...path.slice(0, -1));
  return { element, update, leave, enter, up };
}

function slotWords({ level }) {
  return level ? `in one ${shortLevel(level)}` : "anywhere";
}

function useTile(nodes) {
  const [gpus, used] = [sum(nodes, (node) => node.gpus), sum(nodes, (node) => node.used)];
  return tile("GPUs in use", percent(used / (gpus || 1)), `${count(used)} of ${count(gpus)}`);
}

/** Slots belong to one topology. Where there are several, two rows of tiles say what they count. */
function headlines(cluster, tree) {
  const nodes = [...cluster.nodes.values()];
  const { waiting, troubled, now } = cluster;
  const out = sum(nodes, (node) => !["ready", "suspect"].includes(node.state));
  const wanted = sum(waiting, (job) => job.gpus);
  const longest = waiting.reduce((most, job) => Math.max(most, now - job.since), 0);
  const slots = (tree?.slots ?? []).slice(0, 3).map((each) => tile(
    `Free ${count(each.gpus)}-GPU slots`, [count(each.count), html("small", {}, ` ${slotWords(each)}`)],
    `${plural(each.stranded, "GPU")} stranded`));
  // A researcher's jobs are counted beside the whole cluster's nodes, so their tiles say whose they are.
  const whose = (state) => cluster.namespace ? `Your ${state.toLowerCase()} jobs` : `${state} jobs`;
  const busy = nodes.filter((node) => node.tenants.some((occupant) => occupant.gang));
  const running = [count(cluster.jobs.length - waiting.length), troubled.length ? badge(`${count(troubled.length)} in trouble`, "bad") : ""];
  const whole = [
    useTile(nodes),
    tile(whose("Running"), running, `on ${plural(busy.length, "node")}`),
    tile(whose("Waiting"), [count(waiting.length), html("small", {}, wanted ? ` for ${plural(wanted, "GPU")}` : "")],
      waiting.length ? `the oldest is ${duration(longest)} old` : ""),
    tile("Nodes unusable", count(out), `of ${count(nodes.length)}; ${count(sum(nodes, (n) => n.verdict === "suspect"))} suspect`, out ? "bad" : ""),
  ];
  if (cluster.halls.length < 2 || !tree) return [tiles(...whole, ...slots)];
  const group = (name, content) => html("div", { role: "group", "aria-label": name }, note(name), tiles(...content));
  const part = tree.topology ? `Only the Topology ${tree.name}` : "Only the nodes in no topology";
  return [group("The whole cluster", whole), group(part, [useTile(nodesIn(tree.root)), ...slots])];
}

function zoomTrail(cluster, tree, path) {
  if (!tree) return html("h1", {}, link("Racks", "racks"));
  const steps = [tree.name, ...path].map((name, at) => link(name, "racks", tree.name, ...path.slice(0, at)));
  const others = cluster.halls.filter((each) => each !== tree).map((each) => link(each.name, "racks", each.name));
  return html("div", { class: "controls" },
    html("h1", {}, ...steps.flatMap((step, at) => at ? [" / ", step] : [step])),
    others.length ? note("Also: ", commas(others)) : "");
}

function mapKey(cluster, nodes, finder) {
  const solid = (label, colour) => keyEntry(label, { style: `background:${colour}` });
  const ring = (label, colour) => keyEntry(label, { style: `border:1.5px solid ${colour}` });
  const queues = new Set(nodes.flatMap((node) => node.tenants.map((occupant) => occupant.queue || "")));
  const states = Object.entries(STATES).filter(([state]) => nodes.some((node) => statesOf(node).includes(state)));
  const rings = [["heldFor", "held for a job", "held"], ["spare", "spare", "good"], ["maintenance", "maintenance", "warn"],
    ["booking", "booked", "held"]];
  return html("ul", { class: "key" },
    ...(colouring === "queue" ? [...queues].sort() : []).map((q) => solid(q || (cluster.namespace ? "other teams and pods" : "other pods"), cluster.colourOf(q))),
    solid("idle", "var(--idle)"),
    nodes.some((node) => finder.isMarked(node)) ? solid(finder.meaning, "var(--room)") : "",
    ...rings.filter(([field]) => nodes.some((node) => node[field])).map(([, label, tone]) => ring(label, `var(--${tone})`)),
    ...states.map(([state, { word, tone }]) => keyEntry(word, { class: state, style: `background:var(--${tone})` })));
}

function insideCard(tree, domain, finder) {
  if (domain.nodes.length) {
    return card("Nodes", table(["Node", "State", ">GPUs", ">Free", "Jobs"], domain.nodes, (node) =>
      [nodeLink(node.name), stateBadges(node), count(node.gpus), count(node.free), occupantList(node)], Infinity));
  }
  const label = tree.levels[domain.path.length];
  const room = finder.slots ? [`>Room for ${plural(finder.gpus, "GPU")}`] : [];
  const headings = [shortLevel(label), ...room, ">Free GPUs", ">In use", ">All GPUs", ">Nodes", ">Unwell"];
  return card(`By ${shortLevel(label)}`, table(headings, domain.domains, (inner) => {
    const nodes = nodesIn(inner);
    const amounts = [inner.free, sum(nodes, (n) => n.used), inner.gpus, nodes.length, sum(nodes, isUnwell)];
    const jobs = finder.countIn(label, inner.path);
    return [link(inner.path.at(-1), "racks", tree.name, ...inner.path),
      ...room.map(() => jobs ? plural(jobs, "job") : "no"), ...amounts.map(count)];
  }, Infinity));
}

function slotsCard(cluster, tree) {
  return cardOf(`Free capacity by shape in ${tree.name}`, tree.slots, (slots) => html("div", {},
    note("A slot is room for one job of that shape. Free GPUs are stranded if the jobs beside them keep them from making a slot."),
    table(["Shape", ">Slots", ">Stranded GPUs", "Where the slots are", "Stranded most by"], slots, (each) => [
      unbroken(`${plural(each.gpus, "GPU")} ${slotWords(each)}`), count(each.count), count(each.stranded),
      prose(...(each.level && each.count ? [placeLinks(tree, each, 6)] : [])),
      commas(each.strandedBy.slice(0, 4).map(({ name }) => cluster.jobNamed(name))),
    ])));
}

function troubleCard({ troubled }) {
  const rows = troubled.slice(0, 5).map((job) =>
    html("li", {}, html("div", { class: "row" }, jobLink(job), runningBadge(job)), note(job.trouble.message)));
  return rows.length ? card("Jobs in trouble", feed(rows), more(troubled.length - rows.length, "jobs")) : "";
}

function queuesCard(cluster) {
  const uses = cluster.queues.map(gpuUse).sort((a, b) => b.used - a.used);
  const scale = Math.max(...uses.flatMap((use) => [use.nominal, use.used]));
  const rows = uses.slice(0, 6).map((use) => html("li", {},
    html("div", { class: "row" }, link(use.name, "queues", use.name), html("span", { class: "note" },
      `${count(use.used)} of ${count(use.nominal)}${use.borrowed ? ` \u00b7 ${count(use.borrowed)} borrowed` : ""}`)),
    meter(use, cluster.colourOf(use.name), scale)));
  return card("Queues, in GPUs", feed(rows, "There is no ClusterQueue."), more(uses.length - rows.length, "queues"));
}

function lineCard(cluster) {
  const rows = cluster.waiting.slice(0, 5).map((job) => html("li", { title: job.message ?? "" },
    html("div", { class: "row" }, html("span", {}, dot(cluster.colourOf(job.queue)), jobLink(job)), plural(job.gpus, "GPU")),
    html("div", { class: "row note" }, reasonBadges(job), duration(cluster.now - job.since))));
  return card("Waiting", feed(rows, cluster.namespace ? "None of your jobs is waiting." : "No job is waiting."), more(cluster.waiting.length - rows.length, "queues"));
}

function recentCard(cluster) {
  return cardOf("Latest decisions", cluster.recent.slice(-6).reverse(), (recent) =>
    feed(recent.map(({ at, key, job, event, message }) => html("li", { class: "row", title: message },
      html("span", {}, eventBadge(event), jobLink({ key, ref: job })),
      html("span", { class: "note" }, `${duration(cluster.now - at)} ago`)))));
}

const warningsLink = ({ warnings }) => warnings.length ? html("p", { class: "card note" }, link(plural(warnings.length, "warning"), "health")) : "";
const feed = (rows, empty) => rows.length ? html("ul", { class: "feed" }, ...rows) : note(empty);
const more = (left, page) => left > 0 ? note(link(`${count(left)} more`, page)) : "";
