// Draws racks on a canvas: one row a node, one cell a GPU. It needs dom.js, theme.css and
// rackmap.css, and knows nothing of where its data comes from.
//
//   const map = new RackMap(element, [{ name, path: ["b0", "r1"], gpus: 4 }, ...]);
//   map.show([{ tenants: [{ label, gpus, colour }], outline, idle, note }, ...]);
//
// Nodes come in path order, and `show` takes one entry for each. A colour is CSS, or a `var()` of
// the theme. `outline` and `idle` are colours too, and `note` is a line for the node's tooltip.

class RackMap {
  static MOST_ROWS = 18;
  static LABEL = 15;
  static GAP = 7;

  constructor(host, nodes) {
    this.host = host;
    this.canvas = html("canvas", {
      tabindex: "0",
      role: "img",
      "aria-label": "Rack map. The arrow keys move from node to node.",
    });
    host.classList.add("rack-map");
    host.append(this.canvas);
    this.tip = tooltip(host);
    this.setNodes(nodes);
    this.canvas.addEventListener("pointermove", (event) => this.point(event));
    this.canvas.addEventListener("keydown", (event) => this.step(event));
    for (const type of ["pointerleave", "blur"]) {
      this.canvas.addEventListener(type, () => this.select(-1));
    }
    new ResizeObserver(() => host.clientWidth !== this.width && this.layOut()).observe(host);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.paint());
  }

  setNodes(nodes) {
    this.nodes = nodes;
    this.states = [];
    this.selected = -1;
    this.racks = [];
    nodes.forEach((node, index) => {
      const parent = node.path.slice(0, -1).join("/");
      const name = node.path.at(-1) ?? "";
      let rack = this.racks.at(-1);
      if (rack?.parent !== parent || rack.name !== name || rack.size === RackMap.MOST_ROWS) {
        this.racks.push((rack = { parent, name, first: index, size: 0 }));
      }
      rack.size += 1;
    });
    this.layOut();
  }

  show(states) {
    this.states = states;
    this.select(this.selected);
  }

  /** Racks flow left to right, and a wider gap sets each parent domain apart. */
  layOut() {
    const { LABEL, GAP } = RackMap;
    this.width = this.host.clientWidth;
    const parents = new Set(this.racks.map((rack) => rack.parent)).size;
    const shared = (this.width - (parents - 1) * 2 * GAP) / this.racks.length - GAP;
    const rackWidth = Math.floor(Math.min(96, Math.max(28, shared)));
    const rowHeight = this.nodes.length > 800 ? 6 : rackWidth > 48 ? 12 : 9;
    const rows = this.racks.reduce((most, rack) => Math.max(most, rack.size), 0);
    const top = LABEL * (parents > 1 ? 2 : 1);
    const lineHeight = top + rows * rowHeight + 2 * GAP;
    this.boxes = [];
    let [x, y] = [1, 0];
    this.racks.forEach((rack, index) => {
      const opensParent = rack.parent !== this.racks[index - 1]?.parent;
      if (opensParent && index) x += 2 * GAP;
      if (x + rackWidth > this.width && index) [x, y] = [1, y + lineHeight];
      Object.assign(rack, { x, y: y + top, width: rackWidth });
      rack.showsParent = parents > 1 && (opensParent || x === 1);
      for (let row = 0; row < rack.size; row++) {
        this.boxes.push({ x, y: rack.y + row * rowHeight, width: rackWidth, height: rowHeight });
      }
      x += rackWidth + GAP;
    });
    this.height = y + lineHeight;
    this.paint();
  }

  paint() {
    const pen = this.freshPen();
    const theme = getComputedStyle(this.host);
    const known = new Map();
    const resolve = (colour) => {
      const name = /^var\((.+)\)$/.exec(colour)?.[1];
      if (name && !known.has(name)) known.set(name, theme.getPropertyValue(name));
      return name ? known.get(name) : colour;
    };
    for (const rack of this.racks) {
      this.write(pen, rack.name, rack.x, rack.y - 4, rack.width + 4, resolve("var(--faint)"));
      if (!rack.showsParent) continue;
      const room = (rack.width + RackMap.GAP) * this.racks.filter(
        (other) => other.parent === rack.parent && other.y === rack.y).length;
      this.write(pen, rack.parent, rack.x, rack.y - 4 - RackMap.LABEL, room, resolve("var(--ink)"));
    }
    this.boxes.forEach((box, index) => this.paintNode(pen, box, index, resolve));
    this.boxes.forEach((box, index) => {
      const outline = index === this.selected ? "var(--ink)" : this.states[index]?.outline;
      if (!outline) return;
      pen.strokeStyle = resolve(outline);
      pen.strokeRect(box.x - 0.5, box.y - 0.5, box.width, box.height);
    });
  }

  freshPen() {
    const scale = devicePixelRatio;
    Object.assign(this.canvas, { width: this.width * scale, height: this.height * scale });
    Object.assign(this.canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    const pen = this.canvas.getContext("2d");
    pen.scale(scale, scale);
    pen.font = `11px ${getComputedStyle(this.host).fontFamily}`;
    return pen;
  }

  /** Long names keep their ends, which is where they differ. */
  write(pen, text, x, y, room, colour) {
    let shown = text;
    for (let cut = 1; pen.measureText(shown).width > room && cut < text.length; cut++) {
      shown = `\u2026${text.slice(cut)}`;
    }
    pen.fillStyle = colour;
    pen.fillText(shown, x, y);
  }

  paintNode(pen, box, index, resolve) {
    const gpus = this.nodes[index].gpus;
    const edge = (gpu) => box.x + Math.round((gpu * box.width) / gpus);
    let taken = 0;
    const { tenants = [], idle = "var(--idle)" } = this.states[index] ?? {};
    for (const tenant of [...tenants, { gpus, colour: idle }]) {
      const until = Math.min(gpus, taken + tenant.gpus);
      const width = edge(until) - edge(taken);
      pen.fillStyle = resolve(tenant.colour);
      if (width) pen.fillRect(edge(taken), box.y, Math.max(1, width - 1), box.height - 1);
      taken = until;
    }
  }

  point({ offsetX: x, offsetY: y }) {
    const index = this.boxes.findIndex(
      (box) => x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height);
    if (index !== this.selected) this.select(index);
  }

  step(event) {
    const at = this.racks.findLastIndex((rack) => rack.first <= this.selected);
    const beside = (rack) =>
      rack && rack.first + Math.min(rack.size - 1, at < 0 ? 0 : this.selected - this.racks[at].first);
    const targets = {
      ArrowDown: Math.min(this.selected + 1, this.nodes.length - 1),
      ArrowUp: Math.max(this.selected - 1, 0),
      ArrowRight: beside(this.racks[at + 1]),
      ArrowLeft: beside(this.racks[at - 1]),
      Escape: -1,
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    this.select(targets[event.key] ?? this.selected);
  }

  select(index) {
    this.selected = index;
    this.paint();
    if (index < 0) return this.tip();
    const [node, box, state] = [this.nodes[index], this.boxes[index], this.states[index]];
    const tenants = state?.tenants ?? [];
    const idle = tenants.reduce((left, tenant) => left - tenant.gpus, node.gpus);
    const lines = [
      [...node.path, node.name].join(" / "),
      ...tenants.map((tenant) => `${tenant.gpus} \u00d7 ${tenant.label}`),
      idle > 0 && `${idle} idle`,
      state?.note,
    ];
    this.tip(lines.filter(Boolean).join("\n"), box.x + box.width / 2, box.y);
  }
}
