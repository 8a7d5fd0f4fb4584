// Numbers, times and names, as the pages write them.

const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
const percent = (share) => `${Math.round(share * 100)}%`;
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const naturally = new Intl.Collator("en", { numeric: true }).compare;

function shortLevel(label) {
  const name = label.split("/").at(-1);
  return name === "hostname" ? "node" : name;
}

function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [name, size] = units.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / size))} ${name}`;
}

function moment(seconds) {
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "" : `${date.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/** `Waiting for quota` for `WaitingForQuota`. */
function spaced(name) {
  return name.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
}

function spanWords(span) {
  return span.map(([level, domains]) => plural(domains, shortLevel(level))).join(", ");
}
