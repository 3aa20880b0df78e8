// This script serves the History page, a suggestion's diff, the page that undoes a run, and the sign-in pages.

import { prove } from "./passkey.js";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// This section converts between the instants in History's URL and days in the reader's time zone.

// Returns the day of an instant, in the form that a date field uses.
function dayOf(at) {
  const pad = (number, length) => String(number).padStart(length, "0");
  return `${pad(at.getFullYear(), 4)}-${pad(at.getMonth() + 1, 2)}-${pad(at.getDate(), 2)}`;
}

// Returns the instant that a date field stands for. The last day is included, so it stands for the next day's start.
// The calendar does the sum, because a day on which the clocks change does not have 24 hours.
function instantOf(field) {
  const at = new Date(`${field.value}T12:00`);
  if (field.dataset.bound === "until") at.setDate(at.getDate() + 1);
  at.setHours(0);
  return at;
}

function prepareFinder(form) {
  const fields = all("[data-bound]");
  for (const field of fields.filter((field) => field.dataset.instant)) {
    const at = Date.parse(field.dataset.instant);
    field.defaultValue = dayOf(new Date(field.dataset.bound === "until" ? at - 1 : at));
    // A link from another time zone selects parts of days, which the date fields cannot show.
    if (instantOf(field).getTime() !== at) one("#exact-times").hidden = false;
  }
  form.addEventListener("formdata", ({ formData }) => {
    for (const field of fields.filter((field) => field.value)) {
      const isUnchanged = field.value === field.defaultValue;
      formData.set(field.dataset.bound, isUnchanged ? field.dataset.instant : instantOf(field).toISOString());
    }
    for (const [name, value] of [...formData]) {
      if (!value) formData.delete(name);
    }
  });
  // A page that Back brings out of the browser's cache still has what was typed for the next search.
  window.addEventListener("pageshow", ({ persisted }) => persisted && form.reset());
}

function groupByDay(days) {
  const groups = new Map();
  for (const row of all("#days li[data-at]")) {
    const day = new Date(row.dataset.at).toLocaleDateString([], { dateStyle: "full" });
    groups.set(day, [...(groups.get(day) ?? []), row]);
  }
  const element = (name, properties, ...children) => {
    const made = Object.assign(document.createElement(name), properties);
    made.append(...children);
    return made;
  };
  const section = ([day, rows]) => element("section", {}, element("h2", {}, day), element("ul", { className: "rows" }, ...rows));
  days.replaceChildren(...[...groups].map(section));
}

if (one("#finder")) prepareFinder(one("#finder"));
if (one("#days")) groupByDay(one("#days"));

// This section copies a suggestion's diff. A browser offers the clipboard only over https or on localhost.

one("#copy")?.addEventListener("click", async () => {
  const link = one("#download").getAttribute("href");
  try {
    await navigator.clipboard.writeText(decodeURIComponent(link.slice(link.indexOf(",") + 1)));
    one("#copied").textContent = "Copied.";
  } catch {
    one("#copied").textContent = "This browser did not allow copying. Download it instead.";
  }
});

// This section asks for a passkey before a run with a critical change is undone.

one("#undo-form")?.addEventListener("submit", async (event) => {
  const [form, note] = [event.target, one("#undo-form [data-passkey] .note")];
  if (!note || one("#totp")?.value) return;
  event.preventDefault();
  try {
    form.csrf.value = await prove({ purpose: "step-up" });
    form.submit();
  } catch (error) {
    Object.assign(note, { textContent: error.message, className: "note bad", role: "alert" });
  }
});

// This section keeps a double click from signing in twice. The second request would find the invitation used up, and
// the browser would drop the session that the first had opened.

const RETRY_MS = 10000;
let pressedAt = -Infinity;

function allowOnce(event) {
  const hasFailed = one("#trouble")?.hidden === false;
  if (!hasFailed && performance.now() - pressedAt < RETRY_MS) {
    event.preventDefault();
    event.stopImmediatePropagation();
    return;
  }
  pressedAt = performance.now();
  one("#trouble").hidden = true;
}

if (one(".door #trouble")) {
  document.addEventListener("submit", allowOnce, true);
  document.addEventListener("click", (event) => event.target.closest("button[data-passkey]") && allowOnce(event), true);
  window.addEventListener("pageshow", ({ persisted }) => persisted && (pressedAt = -Infinity));
}
