// Keeps the overview current, and shows the page that the address names.

const PAGES = new Map(Object.entries({
  racks: racksPage, queues: queuesPage, jobs: jobsPage, health: healthPage,
  "what-if": whatIfPage, job: jobPage, node: nodePage,
}));
const POLL_MILLISECONDS = 1000;
const TRIES_FOR_THE_LEADER = 8;
const [main, trouble, signIn, source] =
  ["main", "#trouble", "#sign-in", "#source"].map((selector) => document.querySelector(selector));
let [page, current, version, timer] = [];

/** Null where `known` is still the answer's version. */
async function request(path, known, tries = TRIES_FOR_THE_LEADER) {
  const token = sessionStorage.getItem("token");
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(known && { "If-None-Match": known }) };
  const response = await fetch(`api/${path}`, { headers }).catch(() => {
    throw new Error("closeknit does not answer.");
  });
  if (response.status === 304) return null;
  if (response.ok) return response;
  const { error = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  if (response.headers.get("Retry-After") === "0" && tries > 1) return request(path, known, tries - 1);
  throw Object.assign(new Error(error), { refused: [401, 403].includes(response.status) });
}

async function ask(question, query) {
  return (await request(`${question}?${new URLSearchParams(query)}`)).json();
}

function complain(error) {
  const stale = current && !error.refused ? ` This is how things stood at ${moment(current.now)}.` : "";
  trouble.textContent = error.message + stale;
  trouble.hidden = false;
  source.className = "";
  version = null;
  if (!error.refused) return;
  signIn.hidden = false;
  main.hidden = true;
  signIn.elements.token.focus();
}

async function poll() {
  clearTimeout(timer);
  try {
    const response = document.hidden && current ? null : await request("overview", version);
    if (response) {
      current = new Cluster(await response.json());
      version = response.headers.get("ETag");
      trouble.hidden = signIn.hidden = true;
      main.hidden = false;
      source.className = current.live ? "live" : "";
      source.textContent = `${current.live ? "Live: " : ""}${current.title} \u00b7 ${moment(current.now)}`;
      await page.update(current);
    }
  } catch (error) {
    complain(error);
    if (error.refused) return;
  }
  if (!version || current.live) timer = setTimeout(poll, POLL_MILLISECONDS);
}

function addressParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

async function route() {
  const [wanted, ...rest] = addressParts();
  const name = PAGES.has(wanted) ? wanted : "racks";
  const wasOnMap = document.activeElement.matches("canvas");
  page = PAGES.get(name)(...(name === wanted ? rest : []));
  main.replaceChildren(page.element);
  document.title = `${name === "what-if" ? name : rest.at(-1) || name} \u00b7 closeknit`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.setAttribute("aria-current", tab.hash === address(name) ? "page" : "false");
  }
  if (!current) return;
  scrollTo(0, 0);
  try {
    await page.update(current);
  } catch (error) {
    complain(error);
  }
  ((wasOnMap && main.querySelector("canvas")) || main).focus({ preventScroll: true });
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", signIn.elements.token.value.trim());
  signIn.reset();
  poll();
});
addEventListener("keydown", (event) => {
  if (event.key === "Backspace" && page.up && !event.target.matches("input")) location.hash = page.up;
});
addEventListener("hashchange", route);
route();
poll();
