// This script posts the forms that decide or edit an action. It posts them without leaving the page, so a refusal or a
// lost network loses nothing that was typed, and neither Back nor a reload can post them again.

const SEND_TIMEOUT_MS = 30000;
const DRAFT_PREFIX = "draft ";

// `count` rises whenever a post begins or ends, so that a poll can tell that its answer may be out of date.
export const posts = { isBusy: false, count: 0 };
let status = null;

// Posts a form, and goes to the next page if the gate accepts it. Resolves to `{ isAccepted }`, to `{ page, field }`
// for a refusal, or to `{ isUnknown }` if the gate gave no clear answer.
export async function send(form, submitter, onAccepted) {
  const body = new URLSearchParams(new FormData(form));
  if (submitter?.name) body.set(submitter.name, submitter.value);
  body.set("scripted", "1");
  setBusy(form, true);
  say("Sending…");
  const request = { method: "POST", headers: keyHeader, body, signal: AbortSignal.timeout(SEND_TIMEOUT_MS) };
  const response = await fetch(form.getAttribute("action"), request).catch(() => null);
  const next = response?.ok && response.headers.get("Location");
  if (next) {
    say("The gate has it. Loading the next page…", "good");
    onAccepted?.();
    goTo(next);
    return { isAccepted: true };
  }
  // An error of the gate or of a proxy may come after the decision was stored, so only a 4xx status is a refusal.
  const isRefused = response?.status >= 400 && response.status < 500;
  const page = isRefused && new DOMParser().parseFromString(await response.text().catch(() => ""), "text/html");
  setBusy(form, false);
  if (!page) return { isUnknown: true };
  const reason = page.querySelector("#sending[role=alert]") ?? page.querySelector("[role=alert]");
  say(reason?.textContent || `That was refused with the HTTP status ${response.status}, so nothing was done.`, "bad");
  return { page, field: reason?.dataset.field };
}

export function setBusy(form, isBusy) {
  posts.isBusy = isBusy;
  posts.count += 1;
  form.classList.toggle("sending", isBusy);
}

// Shows a message beside the form's buttons, or removes it if `text` is empty.
export function say(text, tone = "") {
  status = { text, tone };
  showStatus();
}

// Shows the last message again, after an update has replaced the form.
export function showStatus() {
  const place = document.getElementById("sending");
  if (!place || !status) return;
  Object.assign(place, { hidden: !status.text, className: `note ${status.tone}` });
  place.setAttribute("role", status.tone === "bad" ? "alert" : "status");
  if (place.textContent !== status.text) place.textContent = status.text;
}

// A draft is what a reviewer has typed and not yet sent. It is kept until the tab closes or the person signs out.
export function loadDraft(name) {
  try {
    return JSON.parse(sessionStorage.getItem(DRAFT_PREFIX + name));
  } catch {
    return null;
  }
}

export function saveDraft(name, draft) {
  try {
    sessionStorage.removeItem(DRAFT_PREFIX + name);
    if (draft) sessionStorage.setItem(DRAFT_PREFIX + name, JSON.stringify(draft));
  } catch {
    // The browser has no room for the draft. The form still holds it for as long as the page is open.
  }
}

function goTo(path) {
  const next = new URL(path, location.href);
  const isSameCard = location.pathname === next.pathname;
  const isSamePage = isSameCard && location.search === next.search;
  if (isSamePage) {
    location.reload();
  } else if (isSameCard || location.pathname.endsWith("/edit")) {
    // A page that has served its purpose leaves the history, so that Back leads to the card before it.
    location.replace(next);
  } else {
    location.assign(next);
  }
}

document.addEventListener("submit", ({ target }) => {
  if (target.getAttribute("action") !== "/signout") return;
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(DRAFT_PREFIX)) sessionStorage.removeItem(name);
});

// A browser may bring a page back from its memory just as it was left, with a decision that is no longer open.
window.addEventListener("pageshow", ({ persisted }) => {
  if (persisted && document.querySelector("form[data-action]")) location.reload();
});
