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
  down: { outline: "var(--series-4)", note: "Down", idle: "var(--series-4)" },
};

function swatch(label, index) {
  return keyEntry(label, { style: `background:${seriesColour(index)}` });
}

function drawCharts() {
  const charts = [
    ["goodput", "Goodput, of capacity", percent],
    ["fragmented", "Idle through fragmentation", percent],
    ["held", "Idle on held nodes", percent],
    ["waiting", "GPUs that waiting jobs ask for", number],
    ["lost", "Lost work so far, GPU-hours", number],
    ["bandwidth", "All-reduce achieved, of the best shape's", percent],
  ];
  return charts.flatMap(([name, title, format]) => {
    const lines = data.timelines.map(({ times, series }, index) => ({
      name: data.runs[index].name,
      colour: seriesColour(index),
      points: times.map((time, at) => [elapsed(time), series[name][at]]),
    }));
    if (!lines.some((line) => line.points.some(([, value]) => value !== null))) return [];
    const { figure, mark } = lineChart(title, lines, formatTime, format);
    byId("charts").append(figure);
    return [mark];
  });
}

function drawDelays(title, field, compare) {
  const names = [...new Set(data.runs.flatMap((run) => Object.keys(run[field])))].sort(compare);
  const bars = (name) => data.runs.flatMap((run, index) => Object.hasOwn(run[field], name)
    ? [{ name: run.name, colour: seriesColour(index), value: run[field][name].meanHours }]
    : []);
  const groups = names.map((name) => [name, bars(name)]);
  byId("delays").append(barChart(title, groups, (hours) => `${number(hours)} h`));
}

function drawFigures() {
  const heads = data.runs.map((run) => html("th", { scope: "col" }, run.name));
  const rows = data.rows.map(([label, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, label), ...cells.map((cell) => html("td", {}, cell))));
  byId("figures").append(
    html("thead", {}, html("tr", {}, html("td"), ...heads)), html("tbody", {}, ...rows));
  const notes = [...data.runs.map((run) => `${run.name}: ${run.description}`), ...data.notes];
  byId("notes").append(...notes.map((note) => html("li", {}, note)));
}

function nodeStates(line, frame, byJob) {
  const states = line.nodes.map(() => ({ tenants: [] }));
  for (const [first, after, job, queue, places] of line.stays) {
    if (frame < first || frame >= after) continue;
    const colour = byJob ? nameColour(job) : seriesColour(Math.max(0, queues.indexOf(queue)));
    for (let at = 0; at < places.length; at += 2) {
      states[places[at]].tenants.push({ label: `${job} (${queue})`, gpus: places[at + 1], colour });
    }
  }
  for (const [mark, nodes] of Object.entries(line.marked[frame] ?? {})) {
    for (const node of nodes) Object.assign(states[node], MARKS[mark]);
  }
  return states;
}

function drawMap(marks) {
  const [run, colour, slider] = ["run", "colour", "frame"].map(byId);
  run.append(...data.runs.map(({ name }, index) => html("option", { value: index }, name)));
  const map = new RackMap(byId("map"), []);
  let line = null;

  function show() {
    const [frame, byJob] = [Number(slider.value), colour.value === "job"];
    const states = nodeStates(line, frame, byJob);
    const used = states.flatMap((state) => state.tenants).reduce((sum, { gpus }) => sum + gpus, 0);
    const now = elapsed(line.frames[frame] ?? data.origin);
    map.show(states);
    marks.forEach((mark) => mark(now));
    slider.setAttribute("aria-valuetext", formatTime(now));
    byId("moment").textContent = `At ${formatTime(now)}: ${number(used)} of ` +
      `${number(data.runs[run.value].gpus)} GPUs in use, and ` +
      `${number(line.waiting[frame] ?? 0)} asked for by waiting jobs.`;
    byId("map-key").replaceChildren(
      ...(byJob ? [] : queues.map(swatch)),
      keyEntry("idle", { style: "background:var(--idle)" }),
      ...Object.entries(MARKS)
        .filter(([mark]) => line.marked.some((marked) => marked[mark].length))
        .map(([mark, { outline, idle = "none" }]) =>
          keyEntry(mark, { style: `border:1.5px solid ${outline};background:${idle}` })));
  }

  function choose() {
    const shown = line?.frames[slider.value];
    line = data.timelines[run.value];
    const goodput = line.series.goodput ?? [];
    const time = shown ?? line.times[goodput.indexOf(Math.max(...goodput))];
    map.setNodes(line.nodes.map(([name, path, gpus]) => ({ name, path, gpus })));
    slider.max = Math.max(0, line.frames.length - 1);
    slider.value = line.frames.findLastIndex((frame) => frame <= time);
    show();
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

byId("premise").textContent = data.premise;
byId("run-key").append(...data.runs.map((run, index) => swatch(run.name, index)));
drawFigures();
drawDelays("Mean, by job size in GPUs", "delayBySize", (a, b) => parseInt(a) - parseInt(b));
drawDelays("Mean, by queue", "delayByQueue");
drawMap(drawCharts());
