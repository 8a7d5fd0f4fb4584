// The page of the recorded history: each team's GPU-hours over time, and the jobs that have finished.

const USAGE_PERIODS = { day: "24 hours", week: "7 days", month: "30 days", quarter: "13 weeks" };
const USAGE_GROUPS = { queue: "ClusterQueue", namespace: "Namespace", user: "User" };
const CHARTED_TEAMS = 12;

/** The address holds the period, the grouping and the search. */
function usagePage(wantedPeriod, wantedGroup, find = "") {
  const period = Object.hasOwn(USAGE_PERIODS, wantedPeriod) ? wantedPeriod : "week";
  const by = Object.hasOwn(USAGE_GROUPS, wantedGroup) ? wantedGroup : "queue";
  const [top, results] = [html("div", { class: "stack" }), html("div")];
  const search = html("input", { type: "search", value: find, maxlength: 200, placeholder: "Name, then Enter" });
  const form = html("form", { class: "controls" }, html("h2", {}, "Finished jobs"), html("label", {}, "Find ", search));
  const finished = html("section", { class: "card", hidden: "" }, form, results);
  let cluster;

  async function update(latest) {
    cluster = latest;
    const asked = find;
    const report = await ask("usage", { period, by, find });
    if (asked !== find) return;
    const options = (names, chosen, parts) =>
      Object.entries(names).map(([name, text]) => [text, address("usage", ...parts(name), find), name === chosen]);
    const heading = html("div", { class: "controls" }, html("h1", {}, "Usage"),
      cluster.namespace ? "" : choices("Group by", options(USAGE_GROUPS, by, (name) => [period, name])),
      choices("Period", options(USAGE_PERIODS, period, (name) => [name, by])));
    finished.hidden = Boolean(report.problem);
    if (report.problem) return redraw(top, html("h1", {}, "Usage"), html("p", { class: "card" }, report.problem));
    const group = cluster.namespace ? "namespace" : by;
    redraw(top, heading, ...usageCards(report, USAGE_GROUPS[group], (name) => group === "queue" ? cluster.colourOf(name) : calmColour(name)));
    redraw(results, finishedTable(report));
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    find = search.value.trim();
    history.replaceState(null, "", address("usage", period, by, find));
    refresh();
  });
  return { element: html("div", { class: "stack" }, top, finished), update };
}

function usageCards({ edges, teams, warnings }, group, colourOf) {
  const hourly = edges[1] - edges[0] < 86400;
  const unit = hourly ? "hour" : edges[1] - edges[0] === 86400 ? "day" : "week";
  const starts = edges.slice(0, -1).map((at) => moment(at).slice(0, hourly ? 16 : 10));
  const nameOf = (team) => team.name || "(none)";
  const charted = teams.slice(0, CHARTED_TEAMS);
  const most = Math.max(0, ...charted.flatMap((team) => team.steps));
  const chart = (team) => html("li", {},
    html("p", {}, dot(colourOf(team.name)), nameOf(team)),
    html("div", { class: "columns", "aria-hidden": "true" }, ...team.steps.map((used, at) => html("i", {
      title: `${starts[at]}: ${plural(used, "GPU-hour")}`, style: `height:${(100 * used) / (most || 1)}%;background:${colourOf(team.name)}`,
    }))),
    html("div", { class: "row note" }, html("span", {}, starts[0]), starts.at(-1)));
  return [
    cardOf("What these figures leave out", warnings, bullets),
    card("GPU-hours in the period", note("Evictions lose part of what was used. A waiting job counts the GPUs that it asks for."), teams.length
      ? table([group, ">Jobs", ">Used", ">Lost", ">Waited"], teams, (team) =>
        [nameOf(team), ...[team.jobs, team.used, team.lost, team.waited].map(count)])
      : note("No job ran or waited in this period.")),
    charted.length ? card(`GPU-hours used in each ${unit}`,
      note(`The charts share one scale, whose top is ${plural(most, "GPU-hour")}. Times are UTC, and the last ${unit} is not over.`,
        teams.length > charted.length ? ` Only the ${CHARTED_TEAMS} that used most are drawn.` : ""),
      html("ul", { class: "charts" }, ...charted.map(chart)),
      table([`${unit} from`, ...charted.map((team) => `>${nameOf(team)}`)], starts.map((_, at) => at).reverse(), (at) =>
        [starts[at], ...charted.map((team) => count(team.steps[at]))])) : "",
  ];
}

function finishedTable({ finished, moreFinished }) {
  if (!finished.length) return note("No such job finished in this period.");
  const headings = ["Job", "Outcome", "Ended, UTC", "User", "Queue", ">GPUs", ">Waited", ">Ran", ">Evictions", ">GPU-hours lost", "Last eviction"];
  return html("div", { class: "finished" },
    table(headings, finished, (job) => [
      job.ref, badge(spaced(job.outcome), { Succeeded: "good", Failed: "bad" }[job.outcome]), dayAndTime(job.endedAt),
      job.user, job.queue, count(job.gpus), duration(job.waitSeconds), duration(job.runSeconds),
      count(job.evictions), count(job.lostGpuHours), note(job.lastEviction),
    ]),
    moreFinished ? note(`These are the latest ${finished.length}. Search to find an earlier job.`) : "");
}
