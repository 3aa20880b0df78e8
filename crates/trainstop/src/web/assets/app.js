// This script adds behavior to the server's pages. It keeps them up to date, handles keyboard shortcuts, and asks for a
// passkey to sign in.

import { choose, replacePanel, reportUnanswered, showChoices, whenRefused } from "./deciding.js";
import "./editing.js";
import { prove } from "./passkey.js";
import { posts } from "./sending.js";
import { settle, steadily } from "./steady.js";

const POLL_MS = 2000;
const POLL_TIMEOUT_MS = 15000;
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// This section shows times in the reader's time zone and runs the countdowns.

// Formats a number of seconds as `format_duration` in `text.rs` does.
function duration(seconds) {
  const [minutes, hours] = [Math.round(seconds / 60), Math.round(seconds / 3600)];
  const rest = (count, unit) => (count ? ` ${count} ${unit}` : "");
  if (seconds < 120) return `${seconds} s`;
  if (minutes < 120) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${rest(minutes % 60, "min")}`;
  return hours > 48 && hours < 72 ? `${hours} h` : `${Math.floor(hours / 24)} days${rest(hours % 24, "h")}`;
}

function showTimes() {
  for (const time of all("time[datetime]")) {
    const at = new Date(time.dateTime);
    const day = at.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
    const text = at.toLocaleString([], { ...day, timeStyle: "short" });
    if (time.textContent !== text) time.textContent = text;
  }
  // A countdown starts from when the page arrived, so that a wrong clock on this device does not affect it.
  for (const left of all("[data-seconds]")) {
    left.endsAt ??= Date.now() + 1000 * left.dataset.seconds;
    const seconds = Math.max(0, Math.round((left.endsAt - Date.now()) / 1000));
    const text = `${duration(seconds)} left`;
    if (left.textContent !== text) left.textContent = text;
    left.classList.toggle("soon", seconds < 120);
  }
}

// This section polls the gate and updates the parts of the page that have changed.

let latestPoll = 0;

// Returns a row's text without its times, which this script rewrites.
function textOf(row) {
  const copy = row.cloneNode(true);
  all("time, [data-seconds]", copy).forEach((time) => time.remove());
  return copy.textContent;
}

function refresh(region, fresh) {
  if (region.dataset.version && region.dataset.version === fresh.dataset.version) return;
  if (region.id === "decision") return replacePanel(region, fresh);
  // Existing rows keep their DOM elements, so that neither the focus nor a click in progress is lost.
  const [rows, freshRows] = [one("ul.rows", region), one("ul.rows", fresh)];
  if (rows && freshRows) {
    const wanted = new Map([...freshRows.children].map((row) => [row.id, row]));
    for (const row of rows.children) {
      const [link, freshLink] = [one("a.row", row), wanted.get(row.id)?.querySelector("a.row")];
      row.classList.toggle("gone", !wanted.has(row.id));
      if (link && freshLink && textOf(link) !== textOf(freshLink)) link.replaceChildren(...freshLink.childNodes);
    }
    rows.append(...[...wanted.values()].filter((row) => !document.getElementById(row.id)));
    // Removing a row moves the rows below it, so rows are removed only while the pointer is not over the list.
    if (!rows.matches(":hover")) all("li.gone:not(:focus-within)", rows).forEach((row) => row.remove());
    if (!one(".onward", region)) region.append(...all(".onward", fresh));
  } else if (region.dataset.version || region.innerHTML !== fresh.innerHTML) {
    const focused = region.contains(document.activeElement) && document.activeElement.id;
    region.replaceWith(fresh);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

function update(page) {
  // Authenticating again in another tab starts a new session, which has a new CSRF token.
  const token = one("input[name=csrf]", page)?.value;
  if (token) all("input[name=csrf]").forEach((field) => (field.value = token));
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) refresh(region, fresh);
  }
  showTimes();
  showCount();
}

async function poll() {
  const source = one("[data-poll]");
  if (!source || posts.isBusy) return;
  const [number, postCount] = [++latestPoll, posts.count];
  const request = { headers: keyHeader, signal: AbortSignal.timeout(POLL_TIMEOUT_MS) };
  const response = await fetch(source.dataset.poll, request).catch(() => null);
  const html = response?.status < 500 ? await response.text().catch(() => null) : null;
  // An answer that was overtaken by a later poll, or by a decision, would put older news on the page.
  if (number !== latestPoll || postCount !== posts.count) return;
  steadily(() => (one("#offline").hidden = html !== null));
  if (html === null) return;
  const page = new DOMParser().parseFromString(html, "text/html");
  if (one("main.door", page)) return location.assign(location.pathname + location.search);
  const hasPanel = Boolean(page.getElementById("decision"));
  steadily(() => update(page));
  if (hasPanel) reportUnanswered();
}

async function keepPolling() {
  await poll().catch(() => {});
  setTimeout(keepPolling, document.hidden ? 10 * POLL_MS : POLL_MS);
}

function showCount() {
  const count = one('#tabs a[href="/"] .count')?.textContent;
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}

// This section handles keyboard shortcuts. No single key decides an action: `a` and `d` choose a button, and Ctrl+Enter
// presses it.

// Opens or closes the menu of a narrow screen. Returns whether that changed anything.
function showMenu(isOpen) {
  const wasOpen = one("#menu")?.getAttribute("aria-expanded") === "true";
  one("#menu")?.setAttribute("aria-expanded", isOpen);
  return wasOpen !== isOpen;
}

one("#menu")?.addEventListener("click", () => showMenu(true) || showMenu(false));

function goBack() {
  if (showMenu(false)) return one("#menu").focus();
  if (showChoices(false)) return one("#more-choices").focus();
  if (location.pathname !== "/" && !one("form.narrow")) location.assign("/");
}

function move(step) {
  const rows = all("a.row");
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : Math.min(rows.length - 1, Math.max(0, at + step))]?.focus();
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  a: () => choose("approve", "#totp"),
  d: () => choose("reject", "#note"),
  "/": () => (one("#search") ? one("#search").focus() : location.assign("/history#search")),
  "?": () => one("#keys").showModal(),
  Escape: goBack,
};

document.addEventListener("keydown", (event) => {
  if (!one("#keys") || one("#keys").open || event.isComposing) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    const button = one(".chosen, [data-default]");
    if (!button || event.repeat) return;
    event.preventDefault();
    button.click();
  } else if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (KEYS[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
    // A key that is held down after it has left a field must not also leave the page.
    if (event.key === "Escape" && event.repeat) return;
    event.preventDefault();
    KEYS[event.key]();
  }
});

// This section asks for a passkey to sign in.

function complain(place, error) {
  place.textContent = error.message;
  place.classList.add("bad");
  place.setAttribute("role", "alert");
  place.hidden = false;
}

document.addEventListener("click", async ({ target }) => {
  const { passkey: purpose, invitation, back } = target.closest("button[data-passkey]")?.dataset ?? {};
  if (!purpose) return;
  try {
    await prove(invitation ? { purpose, invitation } : { purpose });
    location.assign(back ?? "/");
    if (location.hash) location.reload();
  } catch (error) {
    complain(one("#trouble"), error);
  }
});

// Passkeys and the OpenID redirect work under only one host name, so a loopback address is changed to `localhost`.
const home = one("[data-origin]") && new URL(one("[data-origin]").dataset.origin);
if (home?.hostname === "localhost" && home.port === location.port && ["127.0.0.1", "[::1]"].includes(location.hostname)) {
  location.hostname = home.hostname;
}

whenRefused(update);
window.addEventListener("pageshow", settle);
window.addEventListener("online", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
settle();
showCount();
showTimes();
setInterval(showTimes, 1000);
setTimeout(keepPolling, POLL_MS);
