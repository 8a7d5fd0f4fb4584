// The calendar: for each rack, what ends, starts, is held, is booked or is serviced in the coming days.

const CALENDAR_DAYS = [1, 3, 7, 14, 30];
const ENDS_IN_A_RACK = 4;
const PERIOD_KINDS = {
  maintenance: "Maintenance", booking: "Booking", hold: "Held", start: "Starts", estimate: "Estimate",
  running: "Running", waiting: "Waiting",
};

const dayAndTime = (seconds) => moment(seconds).slice(0, 16);

/** The address holds the number of days, and a rack's name if only that rack is shown. */
function calendarPage(wantedDays, only) {
  const days = CALENDAR_DAYS.find((each) => String(each) === wantedDays) ?? 7;
  return plainPage(async (cluster) => {
    const { now, racks, periods } = await ask("calendar", {});
    const scale = { now, end: now + days * 86400, days };
    const order = Object.keys(PERIOD_KINDS);
    const soonest = (period) => (period.kind === "running" ? period.end : period.start) ?? Number.MAX_VALUE;
    periods.sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind) || soonest(a) - soonest(b));
    for (const period of periods) period.trouble = period.kind === "running" && cluster.byKey.get(period.key)?.trouble;
    const several = racks.some((rack) => rack.topology !== racks[0].topology);
    for (const rack of racks) {
      rack.name = [...(several || !rack.path.length ? [rack.topology ?? "no topology"] : []), ...rack.path].join(" / ");
      rack.periods = [];
    }
    const shown = periods.filter((period) => period.start < scale.end);
    for (const period of shown) {
      for (const [index, nodes] of period.racks) racks[index].periods.push({ ...period, nodes });
    }
    const chosen = racks.filter(({ name }) => !only || name === only).sort((a, b) => naturally(a.name, b.name));
    const quiet = chosen.filter((rack) => !rack.periods.length).map((rack) => rack.name);
    const unplaced = only ? [] : shown.filter((period) => !period.racks.length);
    const later = periods.length - shown.length;
    return [
      html("div", { class: "controls" }, html("h1", {}, link("Calendar", "calendar", days), only ? ` / ${only}` : ""),
        choices("Days shown", CALENDAR_DAYS.map((each) =>
          [plural(each, "day"), address("calendar", each, ...(only ? [only] : [])), each === days]))),
      note("All times are UTC. A solid start is exact if every job runs to its time limit and no job goes ahead in line. ",
        "A striped range is an estimate from the run times of finished jobs."),
      chosen.length ? "" : note(only ? "There is no such rack now." : "There are no GPU nodes."),
      cardOf("No rack chosen yet", unplaced, (all) => timeline(scale, all)),
      ...chosen.filter((rack) => rack.periods.length).map((rack) => rackCalendar(scale, rack, only)),
      quiet.length ? card("Nothing to show in these days", html("p", {}, quiet.join(", "))) : "",
      later ? note(`${count(later)} more ${later === 1 ? "entry begins" : "entries begin"} after these days.`) : "",
    ];
  });
}

/** Links of which one is the current choice. Each is a text, an address, and whether it is that one. */
function choices(label, options) {
  return html("nav", { class: "choices", "aria-label": label }, ...options.map(([text, href, chosen]) =>
    html("a", { href, "aria-current": String(chosen) }, text)));
}

function rackCalendar(scale, rack, whole) {
  const hidden = whole ? [] : rack.periods.filter((period) => period.kind === "running" && !period.trouble).slice(ENDS_IN_A_RACK);
  const toRack = (text) => link(text, "calendar", scale.days, rack.name);
  return card(html("span", {}, toRack(rack.name), html("small", { class: "note" }, ` ${plural(rack.nodes, "node")}`)),
    timeline(scale, rack.periods.filter((period) => !hidden.includes(period))),
    hidden.length ? note(toRack(`${plural(hidden.length, "more running job")}`)) : "");
}

function timeline(scale, periods) {
  const place = (at) => 100 * Math.min(1, Math.max(0, (at - scale.now) / (scale.end - scale.now)));
  const step = scale.days === 1 ? 6 * 3600 : Math.ceil(scale.days / 4) * 86400;
  const ticks = [];
  for (let at = Math.ceil(scale.now / step) * step; at < scale.end; at += step) ticks.push(at);
  const mark = (tag, at, text = "") => html(tag, { style: `left:${place(at)}%` }, text);
  const track = (...content) => html("div", { class: "track", "aria-hidden": "true" }, ...content);
  const label = (at) => mark("span", at, scale.days === 1 ? moment(at).slice(11, 16) : moment(at).slice(5, 10));
  const row = (period) => {
    const [left, right] = [place(period.start), place(period.end ?? Infinity)];
    const bar = html("i", { class: period.end === null ? "open" : "", style: `left:${left}%;width:${right - left}%` });
    const size = period.nodes ? plural(period.nodes, "node") : period.gpus ? plural(period.gpus, "GPU") : "";
    return html("li", { class: period.kind },
      html("p", {}, period.trouble ? runningBadge(period) : html("span", { class: "badge" }, PERIOD_KINDS[period.kind]),
        period.key ? jobLink({ key: period.key, ref: period.name }) : period.name,
        html("span", { class: "note" }, size && `, ${size}`)),
      track(...ticks.map((at) => mark("u", at)), period.kind === "waiting" ? "" : bar, period.likely ? mark("b", period.likely) : ""),
      note([period.trouble?.message, periodWords(period, scale.now), period.message].filter(Boolean).join(" ")));
  };
  return html("div", {},
    html("ul", { class: "timeline" },
      html("li", { class: "axis", "aria-hidden": "true" }, track(...ticks.filter((at) => place(at) < 90).map(label))),
      ...periods.slice(0, MAX_ROWS).map(row)),
    periods.length > MAX_ROWS ? note(`And ${count(periods.length - MAX_ROWS)} more.`) : "");
}

function periodWords({ kind, start, end, likely, queue }, now) {
  const [from, until] = [start, end ?? NaN].map(dayAndTime);
  switch (kind) {
    case "running": return until ? `It ends by ${until}.` : "It has no time limit.";
    case "hold": return until ? `Nodes are held for it until ${until}.` : "Nodes are held for it until it starts.";
    case "start": return `${start <= now ? "It can start now" : `It starts by ${from}`}${until ? `, and ends by ${until}` : ""}.`;
    case "estimate": return `It is estimated to start between ${from} and ${until}, most likely at ${dayAndTime(likely)}.`;
    case "waiting": return "No start time is known.";
    default: return `From ${from} until ${until}${queue ? `, for ClusterQueue ${queue}` : ""}.`;
  }
}
