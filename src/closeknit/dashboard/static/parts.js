// The pieces that the pages share, and the overview in the form that they use it.

const STATES = {
  suspect: { word: "suspect", tone: "warn" },
  cordoned: { word: "cordoned", tone: "faint" },
  faulty: { word: "faulty", tone: "bad" },
  notReady: { word: "not ready", tone: "bad" },
};
const MAX_ROWS = 200;

class Cluster {
  constructor(overview) {
    Object.assign(this, overview);
    this.nodes = new Map();
    for (const tree of this.halls) {
      tree.name = tree.topology ?? "no topology";
      putInOrder(tree.root);
      for (const node of nodesIn(tree.root)) {
        Object.assign(node, { tree, used: Math.min(node.gpus, sum(node.tenants, (t) => t.gpus)) });
        if (!this.nodes.has(node.name)) this.nodes.set(node.name, node);
      }
    }
    this.byKey = new Map(this.jobs.map((job) => [job.key, job]));
    this.byRef = new Map(this.jobs.map((job) => [job.ref, job]));
    this.waiting = this.jobs.filter((job) => !job.running);
    this.troubled = this.jobs.filter((job) => job.trouble);
    this.sharingRef = Map.groupBy(this.jobs, (job) => job.ref);
    const largestFirst = this.queues.map(gpuUse).sort((a, b) => b.nominal - a.nominal);
    this.colours = new Map(largestFirst.map(({ name }, index) => [name, queueColour(name, index)]));
  }

  colourOf(queue) {
    return this.colours.get(queue) ?? "var(--other)";
  }

  /** The jobs that an address may mean: by their Workload, by `namespace/name`, or by name alone. */
  jobsCalled(name) {
    if (this.byKey.has(name)) return [this.byKey.get(name)];
    return name.includes("/") ? this.sharingRef.get(name) ?? [] : this.jobs.filter((job) => job.ref.endsWith(`/${name}`));
  }

  /** A link where the name is that of a job, and text where it is a pod's. */
  jobNamed(ref) {
    return this.byRef.has(ref) ? jobLink(this.byRef.get(ref)) : ref;
  }
}

/** Rack 9 comes before rack 10. */
function putInOrder(domain) {
  for (const node of domain.nodes) node.path = domain.path;
  domain.nodes.sort((a, b) => naturally(a.name, b.name));
  domain.domains.sort((a, b) => naturally(a.path.at(-1), b.path.at(-1))).forEach(putInOrder);
}

function gpuUse(queue) {
  const gpus = queue.allowances.filter((each) => each.gpu);
  const [nominal, used, borrowed] = ["nominal", "used", "borrowed"].map((field) => sum(gpus, (each) => each[field]));
  return { name: queue.name, nominal, used, borrowed };
}

function nodesIn(domain) {
  return [...domain.nodes, ...domain.domains.flatMap(nodesIn)];
}

const address = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
const link = (text, ...parts) => html("a", { href: address(...parts) }, text);
const nodeLink = (name) => link(name, "node", name);
const badge = (text, tone = "faint") => html("span", { class: `badge ${tone}` }, text);
const note = (...content) => html("p", { class: "note" }, ...content);
const dot = (colour) => html("i", { class: "dot", style: `background:${colour}` });
const commas = (items) => html("span", {}, ...items.flatMap((item, at) => at ? [", ", item] : [item]));
const bullets = (items) => html("ul", {}, ...items.map((item) => html("li", {}, item)));

const prose = (...content) => html("p", {}, ...content);
const unbroken = (text) => html("span", { class: "whole" }, text);
const isUnwell = (node) => node.verdict !== "healthy";

/** The address holds the job's own name, unless that could mean another job too. */
function jobLink({ key, ref }) {
  const unique = current.jobsCalled(ref).every((job) => job.key === key);
  return link(ref, "job", ...(unique ? ref : key).split("/"));
}

const runningBadge = ({ trouble }) => trouble ? badge(trouble.title, "bad") : badge("Running", "good");

function card(title, ...content) {
  return html("section", { class: "card" }, html("h2", {}, title), ...content);
}

/** A card, or nothing where there are no items. */
function cardOf(title, items, draw) {
  return items.length ? card(title, draw(items)) : "";
}

function tile(label, value, detail = "", tone = "") {
  return html("div", { class: `tile ${tone}` },
    html("span", {}, label), html("strong", {}, ...[value].flat()), html("small", {}, detail));
}

const tiles = (...content) => html("div", { class: "tiles" }, ...content);

/**
 * A heading that starts with `>` sets its column to the right. Give sentences as paragraphs: on a
 * narrow screen, the rows of a table that has one are set as blocks.
 */
function table(headings, items, cellsOf, most = MAX_ROWS) {
  const side = (at) => headings[at].startsWith(">") ? { class: "number" } : {};
  const row = (item, index) =>
    html("tr", {}, ...cellsOf(item, index).map((cell, at) =>
      html("td", { ...side(at), "data-label": headings[at].replace(">", "") }, cell)));
  const heads = headings.map((text, at) => html("th", { scope: "col", ...side(at) }, text.replace(">", "")));
  return html("div", { class: "scrolls" },
    html("table", {},
      html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...items.slice(0, most).map(row))),
    items.length > most ? note(`And ${count(items.length - most)} more.`) : "");
}

/** Use of a quota. The tick is the nominal quota, and what lies beyond it is borrowed. */
function meter({ nominal, used, borrowed }, colour, scale = Math.max(nominal, used)) {
  const share = (amount) => `${(100 * amount) / (scale || 1)}%`;
  return html("div", { class: "meter", style: `--colour:${colour}`, "aria-hidden": "true" },
    html("i", { style: `width:${share(used - borrowed)}` }),
    html("i", { class: "borrowed", style: `width:${share(borrowed)}` }),
    html("b", { style: `left:${share(nominal)}` }));
}

/** A node's health, unless it is healthy, and then whether it is not ready or cordoned. */
function statesOf({ verdict, state }) {
  return [...new Set([verdict, state])].filter((each) => each in STATES);
}

function stateBadges(node) {
  const states = statesOf(node).map((state) => badge(STATES[state].word, STATES[state].tone));
  return html("span", {},
    isUnwell(node) ? "" : badge("healthy", "good"), ...states,
    node.heldFor ? badge("held") : "",
    node.booking ? badge("booked") : "",
    node.spare ? badge("spare") : "",
    node.maintenance ? badge("maintenance", "warn") : "");
}

function occupantList(node) {
  return commas(node.tenants.map((occupant) => occupant.gang
    ? jobLink({ ref: occupant.name, key: occupant.gang })
    : occupant.name.includes("/") ? `pod ${occupant.name}` : occupant.name));
}

function eventBadge(event) {
  const tones = { Admitted: "good", Started: "good", Evicted: "bad", Swapped: "warn", WaitingForNode: "warn" };
  return badge(spaced(event), tones[event]);
}

/** Replaces only what differs, and keeps the keyboard's focus and each table's scroll. */
function redraw(host, ...content) {
  const same = (a) => a.getAttribute("href") === focused.getAttribute("href");
  const focused = host.contains(document.activeElement) && document.activeElement;
  const twin = focused && [...host.querySelectorAll("a")].filter(same).indexOf(focused);
  const scrolled = new Map(scrollers(host).map(([name, each]) => [name, each.scrollLeft]));
  patch(host, content.filter(Boolean));
  for (const [name, each] of [...scrolled.values()].some(Boolean) ? scrollers(host) : []) {
    if (each.scrollLeft !== (scrolled.get(name) ?? 0)) each.scrollLeft = scrolled.get(name) ?? 0;
  }
  if (focused && !focused.isConnected) {
    [...host.querySelectorAll("a")].filter(same)[twin]?.focus({ preventScroll: true });
  }
}

/** Cards and tables' frames are filled in place, so that a finger that drags one keeps its grip. */
function patch(host, children) {
  children.forEach((child, at) => {
    const old = host.childNodes[at];
    if (!old) host.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.matches?.("section.card, .scrolls") && old.cloneNode().isEqualNode(child.cloneNode())) {
      patch(old, [...child.childNodes]);
    } else old.replaceWith(child);
  });
  while (host.childNodes.length > children.length) host.lastChild.remove();
}

/** Each table's frame, with a name that lasts when the cards around it come and go. */
function scrollers(host) {
  return [...host.querySelectorAll(".scrolls")].map((each) => {
    const title = each.closest("section")?.querySelector("h2");
    const name = title?.querySelector("a")?.hash ?? title?.textContent.replace(/[\d,]+ jobs?/, "");
    return [`${name} ${each.querySelector("thead")?.textContent}`, each];
  });
}

/** A page is an element and a way to update it. This one is all drawn from the overview. */
function plainPage(draw) {
  const element = html("div", { class: "stack" });
  return { element, update: async (cluster) => redraw(element, ...await draw(cluster)) };
}

/** The rack map of some nodes, laid out again only when they are other nodes. */
class RackView {
  constructor(height, open) {
    this.element = html("div");
    this.options = { height, open };
  }

  draw(nodes, stateOf) {
    const layout = JSON.stringify(nodes.map(({ name, path, gpus }) => [name, path, gpus]));
    if (!this.map) this.map = new RackMap(this.element, nodes, this.options);
    else if (layout !== this.layout) this.map.setNodes(nodes);
    this.layout = layout;
    this.map.show(nodes.map(stateOf));
  }
}

function nodeState(node, paint) {
  const state = STATES[node.state];
  const out = Boolean(state) && node.state !== "suspect";
  const flagged = isUnwell(node) && (node.used || (node.verdict === "suspect" && node.state !== "notReady"));
  const marks = [
    state && { note: [statesOf(node).map((each) => STATES[each].word).join(", "), ...node.evidence].join("\n") },
    node.maintenance && { outline: "var(--warn)", note: `In maintenance window ${node.maintenance}` },
    node.booking && { outline: "var(--held)", note: `In Booking ${node.booking}` },
    node.nextBooking && { note: `Picked for the coming Booking ${node.nextBooking}` },
    node.heldFor && { outline: "var(--held)", note: `Held for ${node.heldFor}` },
    node.spare && { outline: "var(--good)", note: "A spare" },
  ].filter(Boolean);
  return {
    tenants: node.tenants.map((occupant) =>
      ({ label: occupant.name, gpus: occupant.gpus, caption: occupant.name.split("/").at(-1), ...paint(occupant) })),
    outline: marks.find((mark) => mark.outline)?.outline,
    note: marks.map((mark) => mark.note).join("\n"),
    idle: out ? `var(--${state.tone})` : undefined,
    crossed: out,
    flag: flagged ? `var(--${STATES[node.verdict].tone})` : undefined,
  };
}
