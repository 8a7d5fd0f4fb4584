// Draws racks on a canvas: one row a node, one cell a GPU. It needs dom.js, theme.css and
// rackmap.css, and knows nothing of where its data comes from.
//
//   const map = new RackMap(element, [{ name, path: ["b0", "r1"], gpus: 4 }, ...]);
//   map.show([{ tenants: [{ label, gpus, colour, alpha, caption }], outline, idle, crossed, flag, tag, note }, ...]);
//
// Nodes come in path order, and `show` takes one entry for each. A colour is CSS, or a `var()` of
// the theme. `outline`, `idle` and `flag` are colours too, and `note` is a line for the node's tooltip.
// `tag` is a colour for the name of the node's rack, which marks the whole rack.
// Neighbours that one occupant fills are joined, and its `caption` is written there if it fits.
//
// A third argument may give `height()`, the room to fill, and `open(node)`, for a click or Enter.

class RackMap {
  static MAX_ROWS = 18;
  static LABEL = 15;
  static GAP = 7;
  /** From this width on, each node has its name beside it. */
  static ROOMY = 320;

  constructor(host, nodes, options = {}) {
    this.options = options;
    this.host = host;
    this.canvas = html("canvas", {
      tabindex: "0",
      role: options.open ? "application" : "img",
      "aria-label": `Rack map. The arrow keys move from node to node${options.open ? ", and Enter zooms in" : ""}.`,
    });
    host.classList.add("rack-map");
    host.append(this.canvas);
    this.tip = tooltip(host);
    this.setNodes(nodes);
    this.canvas.addEventListener("pointermove", (event) => this.point(event));
    this.canvas.addEventListener("keydown", (event) => this.step(event));
    this.canvas.addEventListener("click", (event) => {
      this.point(event);
      this.open();
    });
    // A mouse that only rests on the map must not undo the keyboard's choice.
    this.canvas.addEventListener("pointerleave", () => this.pointed && this.select(-1));
    this.canvas.addEventListener("blur", () => this.select(-1));
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    const repaint = () => this.paint();
    const observer = new ResizeObserver(() => {
      if (!host.isConnected) {
        observer.disconnect();
        scheme.removeEventListener("change", repaint);
      } else if (host.clientWidth !== this.width) requestAnimationFrame(() => this.layOut());
    });
    observer.observe(host);
    scheme.addEventListener("change", repaint);
  }

  setNodes(nodes) {
    const selected = this.selectedName;
    this.nodes = nodes;
    this.states = [];
    this.selected = nodes.findIndex((node) => node.name === selected);
    this.racks = [];
    this.parents = new Map();
    nodes.forEach((node, index) => {
      const parent = node.path.slice(0, -1).join("/");
      const name = node.path.at(-1) ?? "";
      let rack = this.racks.at(-1);
      if (rack?.parent !== parent || rack.name !== name || rack.size === RackMap.MAX_ROWS) {
        this.racks.push((rack = { parent, name, first: index, size: 0 }));
        this.parents.set(parent, (this.parents.get(parent) ?? 0) + 1);
      }
      rack.size += 1;
    });
    this.rows = this.racks.reduce((most, rack) => Math.max(most, rack.size), 0);
    this.layOut();
  }

  get selectedName() {
    return this.nodes?.[this.selected]?.name;
  }

  /** Takes the keyboard's focus, and selects the node of that name if it is here. */
  focusOn(name) {
    this.canvas.focus({ preventScroll: true });
    this.select(this.nodes.findIndex((node) => node.name === name));
  }

  show(states) {
    this.states = states;
    this.select(this.selected);
  }

  layOut() {
    this.width = this.host.clientWidth;
    if (this.options.height) this.fit(this.options.height());
    else {
      const { GAP } = RackMap;
      const shared = (this.width - (this.parents.size - 1) * 2 * GAP) / this.racks.length - GAP;
      const rackWidth = Math.floor(Math.min(96, Math.max(28, shared)));
      this.flow(rackWidth, this.nodes.length > 800 ? 6 : rackWidth > 48 ? 12 : 9);
    }
    this.paint();
  }

  /** The largest nodes that fit the height, or else the smallest that can be told apart. */
  fit(height) {
    let best = { area: 0, size: [20, 5] };
    for (let rowHeight = 5; rowHeight <= 30; rowHeight++) {
      const widest = Math.min(this.width - 2, rowHeight * (this.racks.length > 2 ? 12 : 60));
      for (let width = widest; width >= Math.max(20, rowHeight * 2.5); width--) {
        if (width * rowHeight <= best.area) break;
        if (this.placeRacks(width, rowHeight) > height) continue;
        best = { area: width * rowHeight, size: [width, rowHeight] };
      }
    }
    this.flow(...best.size);
  }

  flow(rackWidth, rowHeight) {
    this.height = this.placeRacks(rackWidth, rowHeight);
    const used = this.racks.reduce((most, rack) => Math.max(most, rack.x), 1);
    const slack = this.width - 2 - rackWidth - used;
    if (slack < this.width / 12) for (const rack of this.racks) rack.x += Math.floor((slack * (rack.x - 1)) / used);
    const longest = this.nodes.reduce((most, node) => Math.max(most, node.name.length), 0);
    this.gutter = rackWidth >= RackMap.ROOMY && rowHeight >= 14 ? Math.min(longest * 7 + 12, Math.round(rackWidth / 3)) : 0;
    this.boxes = this.racks.flatMap(({ x, y, size }) => Array.from({ length: size }, (_, row) =>
      ({ x: x + this.gutter, y: y + row * rowHeight, width: rackWidth - this.gutter, height: rowHeight })));
  }

  /** Left to right. A wider gap sets each parent apart, and one that can stay on a line does. */
  placeRacks(rackWidth, rowHeight) {
    const { LABEL, GAP } = RackMap;
    const top = LABEL * (this.parents.size > 1 ? 2 : 1);
    const lineHeight = top + this.rows * rowHeight + GAP;
    let [x, y] = [1, 0];
    this.racks.forEach((rack, index) => {
      const opensParent = rack.parent !== this.racks[index - 1]?.parent;
      const whole = opensParent ? this.parents.get(rack.parent) * (rackWidth + GAP) - GAP : Infinity;
      if (opensParent && index) x += 2 * GAP;
      if (x + (whole < this.width ? whole : rackWidth) > this.width && index) [x, y] = [1, y + lineHeight];
      rack.x = x;
      rack.y = y + top;
      rack.width = rackWidth;
      rack.showsParent = this.parents.size > 1 && (opensParent || x === 1);
      x += rackWidth + GAP;
    });
    return y + lineHeight + GAP;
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
      const tag = this.states.slice(rack.first, rack.first + rack.size).find((state) => state.tag)?.tag;
      if (tag) {
        pen.fillStyle = resolve(tag);
        pen.fillRect(rack.x + this.gutter - 1, rack.y - RackMap.LABEL + 1, rack.width - this.gutter + 1, RackMap.LABEL - 2);
      }
      this.write(pen, rack.name, rack.x + this.gutter, rack.y - 4, rack.width + 4, resolve(tag ? "var(--card)" : "var(--faint)"));
      if (!rack.showsParent) continue;
      const room = (rack.width + RackMap.GAP) * this.racks.filter(
        (other) => other.parent === rack.parent && other.y === rack.y).length;
      this.write(pen, rack.parent, rack.x, rack.y - 4 - RackMap.LABEL, room, resolve("var(--ink)"));
    }
    const chosen = new Set(this.states[this.selected]?.tenants?.map((occupant) => occupant.label));
    const strength = ({ label, alpha = 1 }) => label && chosen.size && !chosen.has(label) ? alpha * 0.5 : alpha;
    for (const run of this.runs((index) => !this.gutter && this.filler(index))) this.paintRun(pen, run, strength, resolve);
    this.boxes.forEach((box, index) => {
      const { crossed, flag } = this.states[index] ?? {};
      if (this.gutter) {
        this.write(pen, this.nodes[index].name, box.x - this.gutter, box.y + box.height / 2 + 3.5, this.gutter - 8, resolve("var(--ink)"));
      }
      if (crossed) this.cross(pen, box, resolve("var(--card)"));
      if (flag) this.flag(pen, box, resolve(flag), resolve("var(--card)"));
    });
    const outlineOf = (index) => this.states[index]?.outline;
    const outline = ({ index, rows }, colour) => {
      const { x, y, width, height } = this.boxes[index];
      pen.strokeStyle = resolve(colour);
      pen.strokeRect(x - 0.5, y - 0.5, width, rows * height);
    };
    for (const run of this.runs(outlineOf)) if (run.key) outline(run, run.key);
    if (this.selected >= 0) outline({ index: this.selected, rows: 1 }, "var(--ink)");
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

  /** The nodes, with neighbours in a rack joined where they have the same key. */
  runs(keyOf) {
    const runs = [];
    for (const { first, size } of this.racks) {
      for (let index = first; index < first + size; index++) {
        const key = keyOf(index);
        if (key && index > first && runs.at(-1).key === key) runs.at(-1).rows += 1;
        else runs.push({ key, index, rows: 1 });
      }
    }
    return runs;
  }

  filler(index) {
    const [occupant] = this.states[index]?.tenants ?? [];
    return occupant?.gpus >= this.nodes[index].gpus && `${occupant.label} ${occupant.caption}`;
  }

  paintRun(pen, { index, rows }, strength, resolve) {
    const box = this.boxes[index];
    const height = rows * box.height - 1;
    // A node that has lost all its GPUs must still be seen.
    const gpus = this.nodes[index].gpus || 1;
    const edge = (gpu) => box.x + Math.round((gpu * box.width) / gpus);
    const { tenants = [], idle = "var(--idle)" } = this.states[index] ?? {};
    let taken = 0;
    for (const occupant of [...tenants, { gpus, colour: idle }]) {
      const until = Math.min(gpus, taken + occupant.gpus);
      const [x, width] = [edge(taken), Math.max(1, edge(until) - edge(taken) - 1)];
      if (until === taken) continue;
      pen.fillStyle = resolve(occupant.colour);
      pen.globalAlpha = strength(occupant);
      pen.beginPath();
      pen.roundRect(x, box.y, width, height, Math.min(3, height / 6));
      pen.fill();
      pen.fillStyle = resolve("var(--card)");
      pen.globalAlpha = occupant.label ? 0.18 : 0.7;
      for (let row = 1; row < rows; row++) pen.fillRect(x, box.y + row * box.height - 1, width, 1);
      for (let gpu = taken + 1; gpu < until && box.width / gpus > 16; gpu++) pen.fillRect(edge(gpu) - 1, box.y, 1, height);
      pen.globalAlpha = 1;
      if (strength(occupant) < 1) pen.fillStyle = resolve("var(--ink)");
      if (occupant.caption) this.caption(pen, occupant.caption, x, box.y, width, height);
      taken = until;
    }
  }

  /** Across if it fits, or else along the rack. */
  caption(pen, text, x, y, width, height) {
    if (Math.min(width, height) < 13 || Math.max(width, height) < 28) return;
    const length = pen.measureText(text).width + 6;
    const upright = length > width && height > width;
    const room = upright ? height : width;
    if (length > room && room < 70) return;
    pen.save();
    pen.translate(x + width / 2, y + height / 2);
    if (upright) pen.rotate(-Math.PI / 2);
    pen.textAlign = "center";
    this.write(pen, text, 0, 4, room - 6, pen.fillStyle);
    pen.restore();
  }

  /** A warning triangle, rimmed so that it shows on any colour. */
  flag(pen, { x, y, width, height }, colour, rim) {
    const shape = new Path2D(`M${x + width - 9} ${y + height / 2 - 6}l6.5 11h-13z`);
    Object.assign(pen, { fillStyle: colour, strokeStyle: rim, lineWidth: 3, lineJoin: "round" });
    pen.stroke(shape);
    pen.fill(shape);
    pen.lineWidth = 1;
  }

  /** Marks a node that is out for those who cannot tell the colours apart. */
  cross(pen, { x, y, width, height }, colour) {
    const [left, size] = [x + width - height, height - 2];
    pen.strokeStyle = colour;
    pen.stroke(new Path2D(`M${left - 1} ${y + 0.5}l${size} ${size}m0 ${-size}l${-size} ${size}`));
  }

  open() {
    if (this.selected >= 0) this.options.open?.(this.nodes[this.selected]);
  }

  point({ offsetX: x, offsetY: y }) {
    const index = this.boxes.findIndex(
      (box) => x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height);
    this.canvas.style.cursor = index >= 0 && this.options.open ? "pointer" : "";
    if (index !== this.selected) this.select(index);
    this.pointed = true;
  }

  step(event) {
    this.pointed = false;
    if (event.key === "Enter") return this.open();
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
    const idle = tenants.reduce((left, occupant) => left - occupant.gpus, node.gpus);
    const lines = [
      [...node.path, node.name].join(" / "),
      ...tenants.map((occupant) => `${occupant.gpus} \u00d7 ${occupant.label}`),
      idle > 0 && `${idle} idle`,
      state?.note,
    ];
    this.tip(lines.filter(Boolean).join("\n"), box.x + box.width / 2, box.y);
  }
}
