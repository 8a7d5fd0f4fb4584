// The what-if form. The question is kept in the address, so that it can be passed on.

function whatIfPage(query = "") {
  const [view, problem] = [new AnswerView(), html("p", { class: "problem", role: "alert" })];
  const form = html("form", { class: "card fields" });
  const element = html("div", { class: "stack" }, html("h1", {}, "What if I submitted this job now?"),
    note("The scheduler answers on a copy of itself. Nothing is submitted, and nothing is evicted."),
    form, problem, view.element);
  view.summary.setAttribute("aria-live", "polite");
  let cluster;

  async function answer() {
    const shape = [...new FormData(form)].filter(([, value]) => value);
    const [button, given] = [form.querySelector("button"), new URLSearchParams(shape)];
    if (!given.has("level")) given.delete("mode");
    history.replaceState(null, "", address("what-if", given.toString()));
    button.textContent = "Asking\u2026";
    try {
      view.show(cluster, await ask("what-if", given));
      problem.textContent = "";
    } catch (error) {
      view.show(cluster, null);
      problem.textContent = error.message;
    }
    button.textContent = "Ask";
  }

  function update(latest) {
    cluster = latest;
    if (form.length) return;
    problem.textContent = cluster.localQueues.length ? "" : "There is no LocalQueue to submit it to.";
    if (!cluster.localQueues.length) return;
    form.append(...shapeFields(cluster), html("button", { class: "primary" }, "Ask"));
    if (!query) return;
    const given = new URLSearchParams(query);
    form.elements.level.value = "";
    for (const field of [...form.elements].filter(({ name }) => given.has(name))) {
      const value = given.get(field.name);
      field.value = value;
      // An old link may name a queue or level that has gone. The answer should say so.
      if (field.options && field.value !== value) field.append(html("option", { value, selected: "" }, value));
    }
    answer();
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    answer();
  });
  return { element, update };
}

function shapeFields(cluster) {
  const field = (label, control) => html("label", {}, html("span", {}, label), control);
  const input = (label, name, attributes) => field(label, html("input", { name, ...attributes }));
  const number = (label, name, attributes) => input(label, name, { type: "number", ...attributes });
  const select = (label, name, options) => field(label, html("select", { name },
    ...options.map(([value, text = value]) => html("option", { value }, text))));
  const [tree] = cluster.halls;
  const keys = new Set([...cluster.halls.flatMap((each) => [...each.levels].reverse()), "kubernetes.io/hostname"]);
  const levels = [...keys].map((key) => [key, shortLevel(key)]);
  const none = ["", "none"];
  return [
    select("Queue", "queue", cluster.localQueues.map((name) => [name])),
    number("Pods", "pods", { value: 8, min: 1, required: "" }),
    number("GPUs a pod", "gpus", { value: tree?.slots[0]?.gpus ?? 1, min: 0, required: "" }),
    number("Priority", "priority", { value: 0 }),
    select("Level", "level", tree?.levels.length ? [...levels, none] : [none, ...levels]),
    select("The level is", "mode", [["required"], ["preferred"]]),
    select("Slice level", "sliceLevel", [none, ...levels]),
    number("Pods a slice", "sliceSize", { min: 1 }),
    select("GPU resource", "resource", cluster.resources.map((name) => [name])),
    input("CPU a pod", "cpu", { placeholder: "32" }),
    input("Memory a pod", "memory", { placeholder: "200Gi" }),
    number("Time limit, minutes", "minutes", { min: 1 }),
    input("Node selector", "selector", { placeholder: "key=value, \u2026" }),
    input("Tolerates taints", "tolerates", { placeholder: "key, \u2026" }),
  ];
}
