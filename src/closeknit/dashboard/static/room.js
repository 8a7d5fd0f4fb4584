// Finds the domains that have room for a job of the size that the visitor picks.

const NODE_LEVEL = "kubernetes.io/hostname";
/** What the visitor typed. It lasts from one zoom to the next. */
let pickedSize = "";

class RoomFinder {
  constructor() {
    this.input = html("input", { inputmode: "numeric", value: pickedSize });
    this.control = html("label", {}, "Room for a job of ", this.input, " GPUs");
    this.element = html("ul", { class: "room" });
    this.input.addEventListener("input", () => {
      pickedSize = this.input.value.trim();
      if (current) refresh();
    });
  }

  /** Returns false if the visitor picked another size while it waited for the answer. */
  async update(tree) {
    const picked = pickedSize;
    // Until a size is picked, it is that of the usual job in the narrowest domain above the node.
    const usual = tree?.slots.find(({ level }) => level !== NODE_LEVEL) ?? tree?.slots[0];
    const found = picked && tree ? await ask("room", { gpus: picked }).catch((error) => error) : [];
    if (picked !== pickedSize) return false;
    const failed = found instanceof Error;
    if (failed && found.status !== 400) throw found;
    if (!picked && document.activeElement !== this.input) this.input.value = usual?.gpus ?? "";
    this.gpus = picked ? Number(picked) : usual?.gpus;
    this.slots = failed || !tree ? null : picked ? found.find(([name]) => name === tree.topology)?.[1] : usual && [usual];
    this.counts = new Map(this.slots?.map(({ level, room }) =>
      [level, new Map(room.map((each) => [JSON.stringify(each.path), each.count]))]));
    this.marked = this.slots?.find((each) => each.count);
    redraw(this.element, ...(failed ? [[`${found.message}.`]] : this.lines(tree)).map((line) => html("li", {}, ...line)));
    return true;
  }

  /** One line for each level, from the narrowest up to the first that has room. */
  lines(tree) {
    if (!this.slots) return [];
    if (!this.slots.length) return [[`There is no room for ${plural(this.gpus, "GPU")}, even with nothing running.`]];
    return this.slots.slice(0, this.slots.indexOf(this.marked) + 1 || undefined).map((each) => {
      if (!each.level) return [`Taken together, the nodes have ${each.count ? `room for ${plural(each.count, "such job")}` : "no room"}.`];
      const level = shortLevel(each.level);
      return each.count ? [`In one ${level}: `, placeLinks(tree, each, 12)] : [`No ${level} has room.`];
    });
  }

  /** How many such jobs fit in a domain. Without a count for its own level, those of the marked level. */
  countIn(level, path) {
    if (this.counts.has(level)) return this.counts.get(level).get(JSON.stringify(path)) ?? 0;
    return sum(this.marked?.room ?? [], (each) => path.every((name, at) => name === each.path[at]) ? each.count : 0);
  }

  get meaning() {
    return `room for a job of ${plural(this.gpus, "GPU")} ${slotWords(this.marked)}`;
  }

  /** Whether the node could be part of such a job, in a domain of the narrowest level that has room. */
  isMarked(node) {
    if (!this.marked || !node.free || node.free < Math.min(node.gpus, this.gpus)) return false;
    const path = [...node.path, node.name].slice(0, this.marked.room[0].path.length);
    return this.countIn(this.marked.level, path) > 0;
  }

  /** A node's state on the map, with the mark if it has one. */
  mark(node, state) {
    if (!this.isMarked(node)) return state;
    return { ...state, idle: "var(--room)", tag: "var(--good)", note: [state.note, `Part of the ${this.meaning}`].join("\n").trim() };
  }
}

/** Links to the domains that have the slots. */
function placeLinks(tree, { level, room }, most) {
  const sorted = room.toSorted((a, b) => naturally(a.path.join("/"), b.path.join("/")));
  const links = sorted.slice(0, most).map(({ path, count: jobs }) => html("span", {},
    level === NODE_LEVEL ? nodeLink(path.at(-1)) : domainLink({ tree, path }), jobs > 1 ? ` (${count(jobs)} jobs)` : ""));
  return commas(room.length > most ? [...links, `and ${count(room.length - most)} more`] : links);
}
