// The what-if form. The question is kept in the address, so that it can be passed on.

function whatIfPage(...parts) {
  const [view, problem] = [new AnswerView(), html("p", { class: "problem", role: "alert" })];
  const form = html("form", { class: "card fields" });
  const element = html("div", { class: "stack" }, html("h1", {}, "What if I submitted this job now?"),
    note("The scheduler answers on a copy of itself, and again whenever the cluster changes. Nothing is submitted, and nothing is evicted."),
    form, problem, view.element);
  view.summary.setAttribute("aria-live", "polite");
  /** The question that was last asked. The form may have been edited since. */
  let question;

  /** `others` are the parts of an address that the form has no place for. The answer names them. */
  function readForm(others = []) {
    question = new URLSearchParams([...[...new FormData(form)].filter(([, value]) => value), ...others]);
    if (!question.has("level")) question.delete("mode");
    history.replaceState(null, "", address("what-if", question.toString()));
  }

  function fillForm(query) {
    const [filled, others] = [new Set(), []];
    form.elements.level.value = "";
    for (const [name, value] of new URLSearchParams(query)) {
      const field = [...form.elements].find((each) => each.name && each.name === name);
      if (!field || filled.has(name)) {
        others.push([name, value]);
        continue;
      }
      filled.add(name);
      field.value = value;
      // An old link may name a queue or level that has gone. The answer should say so.
      if (field.options && field.value !== value) field.append(html("option", { value, selected: "" }, value));
    }
    readForm(others);
  }

  /** A complaint about a field begins with the field's label. */
  function complain(text) {
    if (problem.textContent !== text) problem.textContent = text;
    for (const label of form.querySelectorAll("label")) {
      label.control.setAttribute("aria-invalid", text.startsWith(`${label.firstChild.textContent}: `));
    }
  }

  async function update(cluster) {
    if (!form.length) {
      complain(cluster.localQueues.length ? "" : "There is no LocalQueue to submit it to.");
      if (!cluster.localQueues.length) return;
      form.append(...shapeFields(cluster), html("button", { class: "primary" }, "Ask"));
      if (parts.join("")) fillForm(parts.join("/"));
    }
    if (!question) return;
    const asked = question;
    const answer = await ask("what-if", asked).catch((error) => error);
    if (asked !== question) return;
    form.querySelector("button").textContent = "Ask";
    if (answer instanceof Error && ![400, 414].includes(answer.status)) throw answer;
    const wrong = answer instanceof Error || answer.state === "invalid";
    view.show(cluster, wrong ? null : answer);
    complain(wrong ? answer.message : "");
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    readForm();
    view.show(current, null);
    complain("");
    form.querySelector("button").textContent = "Asking\u2026";
    await refresh();
    // On a phone, the form fills the screen.
    (view.summary.firstChild ?? problem).scrollIntoView({ block: "nearest" });
  });
  return { element, update };
}

function shapeFields(cluster) {
  const field = (label, control) => html("label", {}, html("span", {}, label), fill(control, { "aria-label": label }, []));
  const input = (label, name, attributes) => field(label, html("input", { name, ...attributes }));
  // A field of type "number" would silently drop a value that is not one.
  const number = (label, name, attributes) => input(label, name, { inputmode: "numeric", ...attributes });
  const select = (label, name, options) => field(label, html("select", { name },
    ...options.map(([value, text = value]) => html("option", { value }, text))));
  const [tree] = cluster.halls;
  const keys = new Set([...cluster.halls.flatMap((each) => [...each.levels].reverse()), "kubernetes.io/hostname"]);
  const levels = [...keys].map((key) => [key, shortLevel(key)]);
  const none = ["", "none"];
  return [
    select("Queue", "queue", cluster.localQueues.map((name) => [name])),
    number("Pods", "pods", { value: 8 }),
    number("GPUs a pod", "gpus", { value: tree?.slots[0]?.gpus ?? 1 }),
    input("Priority", "priority", { value: 0, placeholder: "a number or a class" }),
    select("Level", "level", tree?.levels.length ? [...levels, none] : [none, ...levels]),
    select("The level is", "mode", [["required"], ["preferred"]]),
    select("Slice level", "sliceLevel", [none, ...levels]),
    number("Pods a slice", "sliceSize"),
    select("GPU resource", "resource", cluster.resources.map((name) => [name])),
    input("CPU a pod", "cpu", { placeholder: "32" }),
    input("Memory a pod", "memory", { placeholder: "200Gi" }),
    number("Time limit, minutes", "minutes"),
    input("Node selector", "selector", { placeholder: "key=value, \u2026" }),
    input("Tolerates taints", "tolerates", { placeholder: "key, \u2026" }),
  ];
}
