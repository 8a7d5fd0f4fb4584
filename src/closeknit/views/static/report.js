// The simulator's report.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
const percent = (share) => `${Number((share * 100).toFixed(1))}%`;
const span = Math.max(0, ...data.timelines.map((line) => (line.frames.at(-1) ?? 0) - data.origin));
const [unitName, unit] = [["d", 86400], ["h", 3600], ["min", 60]]
  .find(([, seconds]) => span >= 3 * seconds) ?? ["s", 1];
const elapsed = (time) => Math.max(0, time - data.origin) / unit;
const formatTime = (units) => `${number(units)} ${unitName}`;
const queues = [...new Set(data.runs.flatMap((run) => Object.keys(run.delayByQueue)))].sort();
const MARKS = {
  held: { outline: "var(--held)", note: "Held for a waiting job" },
  spare: { outline: "var(--series-2)", note: "A spare" },
  down: { note: "Down", idle: "var(--faint)", crossed: true },
};
const colourOfQueue = (queue) => queueColour(queue, Math.max(0, queues.indexOf(queue)));
/** Runs have black and warm colours, which no queue or job has. */
const colourOfRun = (index) => `var(--run-${index % 8})`;
const runKey = () => data.runs.map(({ name }, index) => keyEntry(name, { class: "line", style: `background:${colourOfRun(index)}` }));

function drawCharts(pick) {
  const charts = [
    ["used", "GPUs in use", percent],
    ["goodput", "Goodput: GPUs whose progress is kept", percent],
    ["waiting", "GPUs that waiting jobs ask for", number],
    ["fragmented", "GPUs idle through fragmentation", percent],
    ["held", "GPUs idle on held nodes", percent],
    ["lost", "Lost work so far, in GPU-hours", number],
    ["bandwidth", "All-reduce bandwidth, as a share of the best", percent],
  ];
  return charts.flatMap(([name, title, format]) => {
    const lines = data.timelines.map(({ frames, series }, index) => ({
      name: data.runs[index].name,
      colour: colourOfRun(index),
      points: frames.map((time, at) => [elapsed(time), series[name][at]]),
    }));
    if (!lines.some((line) => line.points.some(([, value]) => value !== null))) return [];
    const { figure, mark } = lineChart(title, lines, formatTime, format, pick);
    byId("charts").append(figure);
    return [mark];
  });
}

function drawDelays(title, field, compare) {
  const names = [...new Set(data.runs.flatMap((run) => Object.keys(run[field])))].sort(compare);
  const bars = (name) => data.runs.flatMap((run, index) => Object.hasOwn(run[field], name)
    ? [{ name: run.name, colour: colourOfRun(index), value: run[field][name].meanHours }]
    : []);
  const groups = names.map((name) => [name, bars(name)]);
  byId("delays").append(barChart(title, groups, (hours) => `${number(hours)} h`));
}

function drawFigures() {
  const heads = data.runs.map((run) => html("th", { scope: "col" }, run.name));
  const rows = data.rows.map(({ label, cells, meaning, best }) => html("tr", {},
    html("th", { scope: "row" }, label),
    ...cells.map((cell, at) => best.includes(at)
      ? html("td", { class: "best" }, html("span", { role: "img", "aria-label": "best" }, "\u2713 "), cell)
      : html("td", {}, cell)),
    html("td", { class: "meaning" }, meaning)));
  const head = html("tr", {}, html("td"), ...heads, html("th", { scope: "col", class: "meaning" }, "What it means"));
  byId("figures").append(html("thead", {}, head), html("tbody", {}, ...rows));
  byId("figures").style.setProperty("--runs", data.runs.length);
  byId("best-key").hidden = !data.rows.some((row) => row.best.length);
  const notes = [...data.runs.map((run) => `${run.name}: ${run.description}`), ...data.notes];
  byId("notes").append(...notes.map((note) => html("li", {}, note)));
}

function nodeStates(line, frame, byJob) {
  const states = line.nodes.map(() => ({ tenants: [] }));
  for (const [first, after, job, queue, places] of line.stays) {
    if (frame < first || frame >= after) continue;
    const colour = byJob ? calmColour(job) : colourOfQueue(queue);
    for (let at = 0; at < places.length; at += 2) {
      states[places[at]].tenants.push({ label: `${job} (${queue})`, gpus: places[at + 1], colour });
    }
  }
  for (const [mark, nodes] of Object.entries(line.marked[frame] ?? {})) {
    for (const node of nodes) Object.assign(states[node], MARKS[mark]);
  }
  return states;
}

function drawMap() {
  const [run, colour, slider] = ["run", "colour", "frame"].map(byId);
  run.append(...data.runs.map(({ name }, index) => html("option", { value: index }, name)));
  const map = new RackMap(byId("map"), []);
  let line = null;
  const marks = drawCharts(moveTo);

  function show() {
    const [frame, byJob] = [Number(slider.value), colour.value === "job"];
    const states = nodeStates(line, frame, byJob);
    const used = states.flatMap((state) => state.tenants).reduce((sum, { gpus }) => sum + gpus, 0);
    const now = elapsed(line.frames[frame] ?? data.origin);
    map.show(states);
    marks.forEach((mark) => mark(now));
    slider.setAttribute("aria-valuetext", formatTime(now));
    const { gpus } = data.runs[run.value];
    byId("moment").textContent = `At ${formatTime(now)}: ${number(used)} of ${number(gpus)} GPUs in use, and ` +
      `${number(line.series.waiting[frame] ?? 0)} asked for by waiting jobs. The cluster is ${percent(line.series.used[frame] ?? 0)} full.`;
    byId("map-key").replaceChildren(
      ...(byJob ? [] : queues.map((queue) => keyEntry(`queue ${queue}`, { style: `background:${colourOfQueue(queue)}` }))),
      keyEntry("idle", { style: "background:var(--idle)" }),
      ...Object.entries(MARKS)
        .filter(([mark]) => line.marked.some((marked) => marked[mark].length))
        .map(([mark, { idle = "none", outline = idle }]) =>
          keyEntry(mark, { style: `border:1.5px solid ${outline};background:${idle}` })));
  }

  function moveTo(time) {
    slider.value = nearest(line.frames.map((frame, at) => [elapsed(frame), at]), time)?.[1] ?? 0;
    show();
  }

  /** The map opens on the run's best moment, and then keeps its time from one run to the next. */
  function choose() {
    const shown = line?.frames[slider.value];
    line = data.timelines[run.value];
    const { goodput } = line.series;
    map.setNodes(line.nodes.map(([name, path, gpus]) => ({ name, path, gpus })));
    slider.max = Math.max(0, line.frames.length - 1);
    moveTo(elapsed(shown ?? line.frames[goodput.indexOf(Math.max(...goodput))]));
  }

  run.addEventListener("change", choose);
  for (const control of [colour, slider]) control.addEventListener("input", show);
  playWith(byId("play"), slider, show);
  choose();
}

function playWith(button, slider, show) {
  let timer = null;
  const advance = () => {
    slider.value = (Number(slider.value) + 1) % (Number(slider.max) + 1);
    show();
  };
  button.addEventListener("click", () => {
    timer = timer ? clearInterval(timer) : setInterval(advance, 120);
    button.textContent = timer ? "Pause" : "Play";
  });
}

byId("verdict").textContent = data.verdict;
byId("premise").textContent = data.premise;
for (const id of ["run-key", "delay-key"]) byId(id).append(...runKey());
drawFigures();
drawDelays("By job size in GPUs", "delayBySize", (a, b) => parseInt(a) - parseInt(b));
drawDelays("By queue", "delayByQueue");
drawMap();
