// Follows the page that the address names, and sends the orders of its buttons.

import { patch, tellTime } from "./dom.js";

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

async function follow() {
  stream.abort();
  const { signal } = (stream = new AbortController());
  while (!signal.aborted) {
    try {
      const response = await fetch(`/api/page?${new URLSearchParams({ at: location.hash })}`, { headers, signal });
      if (!response.ok) return report("Stopped", await response.text());
      for await (const line of lines(response.body)) if (!signal.aborted) draw(JSON.parse(line));
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof TypeError)) throw error; // That is how the network fails.
    }
    report("Disconnected", "muster dashboard does not answer, so this page is out of date. Trying again…");
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop();
    yield* parts.slice(-1); // Each is the whole page, so only the newest matters.
  }
}

function draw(page) {
  const path = location.hash.split("?")[0];
  const focused = document.activeElement;
  const arrived = shownPath !== null && path !== shownPath;
  const wasInside = main.contains(focused);
  if (path !== shownPath) main.replaceChildren();
  shownPath = path;
  patch(main, page.body);
  if (arrived) scrollTo(0, 0);
  if (arrived || (wasInside && !focused.isConnected)) $("h1").focus({ preventScroll: true });
  else if (wasInside && document.activeElement !== focused) focused.focus({ preventScroll: true });

  document.title = `${page.title} · Muster`;
  for (const link of document.querySelectorAll("[data-section]")) {
    const troubled = page.troubled[link.dataset.section];
    const count = link.querySelector("b");
    link.ariaCurrent = link.dataset.section === page.section ? "page" : null;
    patch(count, troubled ? [troubled.toLocaleString("en")] : []);
    count.title = troubled ? "need attention" : "";
  }
  patch($("#hub"), [page.hub.replace("https://", "")]);
  patch($("#user"), page.user ? [`as ${page.user}`] : []);
  if (page.outage) report("Hub is away", `This is the last known state: ${page.outage}`);
  else report("Live", "");
}

function report(state, trouble) {
  patch($("#live"), [state]);
  $("#live").className = `state ${trouble ? "bad" : "good"}`;
  patch($("#outage"), [trouble]);
  $("#outage").hidden = !trouble;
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
  follow();
}

main.addEventListener("input", ({ target }) => {
  clearTimeout(target.typing);
  target.typing = setTimeout(() => target.isConnected && setParameter(target), TYPING_MS);
});

// Orders

let order = null;
let toastTimer = null;

main.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-order]");
  if (!button) return;
  order = button.dataset.order; // The page goes on changing behind the dialog, and this must not.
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
  const sent = order;
  let done = false;
  let answer = "muster dashboard did not answer. Look at the page to see whether it was done.";
  try {
    const response = await fetch("/api/orders", { method: "POST", headers, body: sent });
    [done, answer] = [response.ok, await response.text()];
  } catch {
    // The answer above stands.
  }
  target.ariaDisabled = null;
  const asking = dialog.open && order === sent;
  if (asking && !done) {
    $("#refusal").textContent = answer;
    $("#refusal").hidden = false;
    return;
  }
  if (asking) dialog.close();
  $("#toast").textContent = answer;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), TOAST_MS);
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

// A browser opens six connections to one server at most, so a tab that is out of sight gives up its own.
document.addEventListener("visibilitychange", () => (document.hidden ? stream.abort() : follow()));
addEventListener("hashchange", follow);
setInterval(() => document.querySelectorAll("time").forEach(tellTime), 1000);
if (!document.hidden) follow();
setTheme(localStorage.getItem("theme") ?? "");
