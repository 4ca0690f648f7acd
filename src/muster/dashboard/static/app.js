// Streams the page that the address names, and sends the actions of its buttons.

import { patch, renderTime } from "./dom.js";

const RETRY_MS = 2000;
const TYPING_MS = 150;
const TOAST_MS = 5000;

const $ = (selector) => document.querySelector(selector);
const main = $("main");
const dialog = $("dialog");
const headers = { Authorization: `Bearer ${encodeURIComponent(new URLSearchParams(location.search).get("token"))}` };

let stream = new AbortController();
let shownPath = null;

// The page

async function streamPage() {
  stream.abort();
  const { signal } = (stream = new AbortController());
  while (!signal.aborted) {
    try {
      const response = await fetch(`/api/page?${new URLSearchParams({ at: location.hash })}`, { headers, signal });
      if (response.status === 401 && response.headers.has("Location")) return logInAgain();
      if (!response.ok) showConnection("Stopped", await response.text());
      if (!response.ok && response.status < 500) return;
      if (!response.ok) {
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        continue;
      }
      for await (const line of lines(response.body)) if (!signal.aborted) render(JSON.parse(line));
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof TypeError)) throw error; // A network failure is a TypeError.
    }
    showConnection("Disconnected", "muster dashboard does not answer, so this page is out of date. Trying again…");
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function logInAgain() {
  sessionStorage.setItem("place", location.hash); // The provider's pages lose it.
  location.assign("/login");
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop();
    yield* parts.filter(Boolean).slice(-1); // Each is the whole page, so only the newest matters.
  }
}

function render(page) {
  const path = location.hash.split("?")[0];
  const focused = document.activeElement;
  const arrived = shownPath !== null && path !== shownPath;
  const wasInside = main.contains(focused);
  if (path !== shownPath) main.replaceChildren();
  shownPath = path;
  patch(main, page.body);
  const place = arrived ? history.state : null;
  const left = place?.link && [...main.querySelectorAll("a")].find((link) => link.hash === place.link);
  if (arrived) scrollTo(0, place?.top ?? 0);
  if (left) left.focus({ preventScroll: true });
  else if (arrived || (wasInside && !focused.isConnected)) $("h1").focus({ preventScroll: true });
  else if (wasInside && document.activeElement !== focused) focused.focus({ preventScroll: true });

  document.title = `${page.title} · Muster`;
  for (const link of document.querySelectorAll("[data-section]")) {
    const urgent = page.attention[link.dataset.section];
    const count = link.querySelector("b");
    link.ariaCurrent = link.dataset.section === page.section ? "page" : null;
    patch(count, urgent ? [urgent.toLocaleString("en")] : []);
    count.title = urgent ? "need attention" : "";
  }
  patch($("#hub"), [page.hub.replace("https://", "")]);
  patch($("#user"), page.user ? [`as ${page.user}`] : []);
  $("#logout").hidden = !page.shared;
  $("#team").parentElement.hidden = !page.teams.length;
  patch($("#team"), ["", ...page.teams].map((team) => ["option", { value: team }, [team || "None"]]));
  $("#team").value = page.team;
  if (page.outage) showConnection("Hub is unreachable", `This is the last known state: ${page.outage}`);
  else if (page.stopped) showConnection("Hub is stopped", "No hub process is running, so no state here is being updated.");
  else showConnection("Live", "");
}

function showConnection(state, problem) {
  patch($("#live"), [state]);
  $("#live").className = `state ${problem ? "bad" : "good"}`;
  patch($("#outage"), [problem]);
  $("#outage").hidden = !problem;
}

// Searches and choices are parameters of the address, so that Back and bookmarks work.

function setParameter(field) {
  const [path, query] = location.hash.split(/\?(.*)/);
  const parameters = new URLSearchParams(query);
  const name = field.dataset.parameter;
  if (field.value) parameters.set(name, field.value);
  else parameters.delete(name);
  parameters.delete(name.replace(/[^.]*$/, "page"));
  const search = String(parameters);
  history.replaceState(null, "", (path || "#/") + (search && `?${search}`));
  shownPath = path || "#/";
  field.typing = null;
  streamPage();
}

// Back returns to the link that was followed.
history.scrollRestoration = "manual";
addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link) history.replaceState({ top: scrollY, link: main.contains(link) ? link.hash : "" }, "");
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const given = [...new FormData(event.target)].filter(([, value]) => value);
  const hash = `${location.hash.split("?")[0]}?${new URLSearchParams(given)}`;
  if (hash === location.hash) streamPage();
  else location.hash = hash;
});

main.addEventListener("input", ({ target }) => {
  if (!target.dataset.parameter) return;
  clearTimeout(target.typing);
  target.typing = setTimeout(() => target.isConnected && setParameter(target), TYPING_MS);
});

// Actions

let action = null;
let destination = null;
let toastTimer = null;

main.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action]");
  if (!button) return;
  action = button.dataset.action; // The page keeps changing behind the dialog, and this must not.
  destination = button.dataset.then;
  $("#question").textContent = button.dataset.question;
  $("#detail").textContent = button.dataset.detail;
  $("#confirm").textContent = button.textContent;
  $("#confirm").className = button.classList.contains("danger") ? "danger" : "primary";
  $("#refusal").hidden = true;
  dialog.showModal();
});

$("#cancel").addEventListener("click", () => dialog.close());

$("#confirm").addEventListener("click", async ({ target }) => {
  if (target.ariaDisabled) return;
  target.ariaDisabled = "true";
  const sent = action;
  let done = false;
  let answer = "muster dashboard did not answer. Look at the page to see whether it was done.";
  try {
    const response = await fetch("/api/actions", { method: "POST", headers, body: sent });
    [done, answer] = [response.ok, await response.text()];
  } catch {
    // The default answer above is shown.
  }
  target.ariaDisabled = null;
  const asking = dialog.open && action === sent;
  if (asking && !done) {
    $("#refusal").textContent = answer;
    $("#refusal").hidden = false;
    return;
  }
  if (asking) dialog.close();
  if (asking && destination) location.hash = destination;
  $("#toast").textContent = answer;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), TOAST_MS);
});

// The login

$("#logout").addEventListener("click", async () => {
  stream.abort();
  await fetch("/api/logout", { method: "POST", headers });
  location.assign("/goodbye");
});

$("#team").addEventListener("change", async ({ target }) => {
  await fetch("/api/team", { method: "POST", headers, body: target.value });
  streamPage();
});

// The keyboard and the theme

$("#skip").addEventListener("click", () => $("h1")?.focus());

addEventListener("keydown", (event) => {
  const search = $("input[type=search]");
  const taken = event.target.matches("input, select") || event.ctrlKey || event.metaKey || dialog.open;
  if (event.key === "/" && search && !taken) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

function setTheme(theme) {
  $("#theme").value = document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

$("#theme").addEventListener("change", ({ target }) => setTheme(target.value));

// A browser opens six connections to one server at most, so a hidden tab closes its stream.
document.addEventListener("visibilitychange", () => (document.hidden ? stream.abort() : streamPage()));
addEventListener("hashchange", streamPage);
setInterval(() => document.querySelectorAll("time").forEach(renderTime), 1000);
if (sessionStorage.getItem("place")) history.replaceState(null, "", sessionStorage.getItem("place"));
sessionStorage.removeItem("place");
if (!document.hidden) streamPage();
setTheme(localStorage.getItem("theme") ?? "");
