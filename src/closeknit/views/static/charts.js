// Line and bar charts. They need dom.js.

/** Round values from zero to at least `most`. */
function ticks(most, count) {
  const rough = (most > 0 ? most : 1) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough * 0.999);
  const steps = Math.max(1, Math.ceil((most > 0 ? most : 1) / step - 0.01));
  return Array.from({ length: steps + 1 }, (_, index) => Number((index * step).toPrecision(6)));
}

/**
 * `lines` are { name, colour, points: [[x, y or null], ...] }, with x from zero.
 * `pick(x)` is called on a click. Returns the figure, and a function that moves its cursor to an x.
 */
function lineChart(title, lines, formatX, formatY, pick) {
  const [width, height, left, right, top, bottom] = [400, 150, 50, 14, 8, 20];
  const points = lines.flatMap((line) => line.points);
  const end = Math.max(...points.map(([x]) => x)) || 1;
  const levels = ticks(Math.max(...points.map(([, y]) => y)), 4);
  const across = (x) => left + (x / end) * (width - left - right);
  const up = (y) => height - bottom - (y / levels.at(-1)) * (height - top - bottom);
  const plot = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  for (const y of levels) {
    plot.append(
      svg("line", { class: "grid", x1: left, x2: width - right, y1: up(y), y2: up(y) }),
      svg("text", { x: left - 6, y: up(y) + 4, "text-anchor": "end" }, formatY(y)));
  }
  for (const x of ticks(end, 5).filter((tick) => tick <= end)) {
    plot.append(svg("text", { x: across(x), y: height - 4, "text-anchor": "middle" }, formatX(x)));
  }
  for (const line of lines.toReversed()) {
    const moves = line.points.map(([x, y], index) => {
      const joined = index > 0 && line.points[index - 1][1] !== null;
      return y === null ? "" : `${joined ? "L" : "M"}${across(x).toFixed(1)},${up(y).toFixed(1)}`;
    });
    plot.append(svg("path", { d: moves.join(""), style: `stroke:${line.colour}` }));
  }
  const cursor = svg("line", { class: "cursor", y1: top, y2: height - bottom });
  plot.append(cursor);
  const values = html("p", { class: "values" });
  const figure = html("figure", {}, html("figcaption", {}, title), values, plot);
  const tip = tooltip(figure);
  const pointedAt = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    return nearest(points, ((((clientX - box.left) / box.width) * width - left) / (width - left - right)) * end)[0];
  };
  plot.addEventListener("pointerleave", () => tip());
  plot.addEventListener("click", (event) => pick(pointedAt(event)));
  plot.addEventListener("pointermove", (event) => {
    const [box, at] = [figure.getBoundingClientRect(), pointedAt(event)];
    tip([formatX(at), ...readOut(lines, at, formatX, formatY)].join("\n"), event.clientX - box.left, event.clientY - box.top);
  });
  const mark = (x) => {
    fill(cursor, { x1: across(Math.min(x, end)), x2: across(Math.min(x, end)) }, []);
    values.textContent = readOut(lines, x, formatX, formatY).join(" \u00b7 ");
  };
  return { figure, mark };
}

function nearest(points, x) {
  return points.reduce((best, point) => Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best, points[0]);
}

/** Each line's nearest point. Runs of different lengths have different instants, and then it says which. */
function readOut(lines, at, formatX, formatY) {
  return lines.map(({ name, points }) => {
    const [x = at, y = null] = nearest(points, at) ?? [];
    return `${name}: ${y === null ? "-" : formatY(y)}${x === at ? "" : ` at ${formatX(x)}`}`;
  });
}

/** `groups` are [label, [{ name, colour, value }, ...]]. */
function barChart(title, groups, format) {
  const most = Math.max(...groups.flatMap(([, bars]) => bars.map((bar) => bar.value))) || 1;
  const row = ({ name, colour, value }) =>
    html("div", { title: name, "aria-label": `${name}: ${format(value)}` },
      html("i", { style: `background:${colour};width:${(82 * value) / most}%` }), format(value));
  const rows = groups.flatMap(([label, bars]) =>
    [html("dt", {}, label), html("dd", {}, ...bars.map(row))]);
  return html("figure", {}, html("figcaption", {}, title), html("dl", { class: "bars" }, ...rows));
}
