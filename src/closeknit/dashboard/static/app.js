// Keeps the overview current, and shows the page that the address names.

const PAGES = new Map(Object.entries({
  racks: racksPage, queues: queuesPage, jobs: jobsPage, health: healthPage,
  "what-if": whatIfPage, job: jobPage, node: nodePage, calendar: calendarPage, usage: usagePage,
}));
const POLL_MILLISECONDS = 1000;
/** After this long without an answer, the page says that it may be out of date. */
const PATIENCE_MILLISECONDS = 5000;
/** The server gives a question up after 30 s, so an answer that takes longer has been lost. */
const TIMEOUT_MILLISECONDS = 35000;
const TRIES_FOR_THE_LEADER = 8;
const [main, trouble, signIn, source, signOut] =
  ["main", "#trouble", "#sign-in", "#source", "#visitor button"].map((selector) => document.querySelector(selector));
/** How the overview's requests are going: the last `error`, and `since` when an answer is owed. */
const polling = {};
/** The same for the open page, which may ask questions of its own. Each page gets a new one. */
let drawing = {};
let [page, current, version, timer] = [];

/** Null where `known` is still the answer's version. */
async function request(path, known, tries = TRIES_FOR_THE_LEADER) {
  const [token, namespace] = ["token", "namespace"].map((name) => sessionStorage.getItem(name));
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(namespace && { "Closeknit-Namespace": namespace }),
    ...(known && { "If-None-Match": known }),
  };
  const response = await fetch(`api/${path}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) }).catch(() => {
    throw new Error("closeknit does not answer.");
  });
  if (response.status === 304) return null;
  if (response.ok) return response;
  const { error = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  if (response.headers.get("Retry-After") === "0" && tries > 1) return request(path, known, tries - 1);
  throw Object.assign(new Error(error), { status: response.status, refused: [401, 403].includes(response.status) });
}

async function ask(question, query) {
  return (await request(`${question}?${new URLSearchParams(query)}`)).json();
}

/** Sets the banner and the Live dot, and dims the page while it may be out of date. */
function showFreshness() {
  const error = polling.error ?? drawing.error;
  const late = [polling, drawing].some(({ since }) => performance.now() - since > PATIENCE_MILLISECONDS);
  const stale = Boolean(error || late);
  const shown = drawing.cluster?.live && !error?.refused
    ? ` This page may be out of date: it shows how things stood at ${moment(drawing.cluster.now)}.`
    : "";
  const text = (error?.message ?? "closeknit is slow to answer.") + shown;
  if (trouble.textContent !== text) trouble.textContent = text;
  trouble.hidden = !stale;
  main.classList.toggle("stale", stale && Boolean(shown));
  source.className = current?.live && !stale ? "live" : "";
  if (current) {
    const kind = !current.live ? "" : stale ? "Not live: " : "Live: ";
    source.textContent = `${kind}${current.title} \u00b7 ${moment(current.now)}`;
  }
  const wasHidden = signIn.hidden;
  main.hidden = Boolean(polling.error?.refused);
  signIn.hidden = !main.hidden;
  if (wasHidden && !signIn.hidden) signIn.elements.token.focus();
}

/** A visitor who sees one namespace is told so, and has no Health page. */
function showVisitor() {
  document.querySelector("#visitor span").textContent = current.namespace ? `Namespace ${current.namespace}` : "";
  document.querySelector('header a[href="#/health"]').hidden = Boolean(current.namespace);
  signOut.hidden = !sessionStorage.getItem("token");
}

async function poll() {
  clearTimeout(timer);
  polling.since ??= performance.now();
  // A tab in the background asks nothing, so it is overdue when it comes back.
  if (!(document.hidden && current)) {
    try {
      const response = await request("overview", version);
      if (response) {
        current = new Cluster(await response.json());
        version = response.headers.get("ETag");
        showVisitor();
        drawing.since ??= performance.now();
      }
      polling.error = null;
    } catch (error) {
      [polling.error, version] = [error, null];
    }
    polling.since = undefined;
    showFreshness();
    catchUp();
  }
  clearTimeout(timer);
  if (!polling.error?.refused && (!version || current.live)) timer = setTimeout(poll, POLL_MILLISECONDS);
}

/** Draws the page again if it is behind. A page that is slow to answer rests twice as long. */
function catchUp() {
  const behind = current && !polling.error && (drawing.cluster !== current || drawing.error);
  if (behind && !drawing.busy && !(performance.now() < drawing.restsUntil)) refresh();
}

/** Draws the page now. A page calls this when the visitor has changed its question. */
async function refresh() {
  const [state, cluster, began] = [drawing, current, performance.now()];
  const turn = (state.busy = {});
  state.since ??= began;
  let error = null;
  try {
    await page.update(cluster);
  } catch (caught) {
    error = caught;
  }
  if (state.busy !== turn) return;
  const ended = performance.now();
  const rest = error ? POLL_MILLISECONDS : 2 * Math.min(ended - began, PATIENCE_MILLISECONDS);
  Object.assign(state, { busy: null, error, restsUntil: ended + rest, since: cluster === current ? undefined : ended });
  if (!error) state.cluster = cluster;
  if (error?.refused) poll();
  showFreshness();
}

function addressParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/**
 * A page is `{ element, update(cluster) }`. It may add `up`, the address that Backspace opens;
 * `leave()`, whose result goes to the next page; and `enter(left)`, which sets the scroll and focus.
 */
async function route() {
  const [wanted, ...rest] = addressParts();
  const name = PAGES.has(wanted) ? wanted : "racks";
  const left = page?.leave?.();
  const opened = (page = PAGES.get(name)(...(name === wanted ? rest : [])));
  drawing = {};
  main.replaceChildren(page.element);
  document.title = `${["what-if", "jobs", "calendar", "usage"].includes(name) ? name : rest.at(-1) || name} \u00b7 closeknit`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.setAttribute("aria-current", tab.hash === address(name) ? "page" : "false");
  }
  showFreshness();
  if (!current) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  await refresh();
  if (left && page === opened) page.enter?.(left);
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const [name, value] of new FormData(signIn)) sessionStorage.setItem(name, value.trim());
  signIn.reset();
  // What an earlier token showed must not stay on the page.
  current = version = undefined;
  route();
  poll();
});
signOut.addEventListener("click", () => {
  sessionStorage.clear();
  location.reload();
});
addEventListener("keydown", (event) => {
  if (event.key === "Backspace" && page.up && !event.target.matches("input")) location.hash = page.up;
});
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", showFreshness);
setInterval(() => {
  showFreshness();
  catchUp();
}, POLL_MILLISECONDS / 2);
route();
poll();
