// This script works a card's decision form. It opens the other choices on a phone, keeps a half-made choice while the
// card updates, asks for a passkey, and says what became of a decision whose answer was lost.

import { prove } from "./passkey.js";
import { loadDraft, posts, saveDraft, say, send, setBusy, showStatus } from "./sending.js";
import { settle, steadily } from "./steady.js";

const one = (selector, root = document) => root.querySelector(selector);
const noteDraft = () => `note ${one("form[data-action]")?.dataset.action}`;

// The value of the button whose post got no answer, until the reviewer sends another.
let unanswered = null;
let onRefused = () => {};

// Opens or closes the choices above the bar on a phone. Returns whether that changed what is on the screen.
export function showChoices(isOpen) {
  const button = one("#more-choices");
  const wasOpen = document.body.classList.contains("choosing");
  document.body.classList.toggle("choosing", isOpen);
  button?.setAttribute("aria-expanded", isOpen);
  return wasOpen !== isOpen && button?.offsetWidth > 0;
}

// Marks a button as chosen. The button does not get the focus, because a stray space would then press it.
export function choose(verb, field) {
  const button = one(`button[value=${verb}]`);
  if (!button) return;
  unchoose();
  if (one(field)) showChoices(true);
  (one(field) ?? one("#decision")).focus({ preventScroll: !one(field) && one("#more-choices")?.offsetWidth > 0 });
  button.classList.add("chosen");
}

// Replaces the decision panel with a newer one, and carries over all that the reviewer has typed, ticked or chosen.
export function replacePanel(panel, fresh) {
  const twinOf = (part) => fresh.querySelector(part.id ? `#${part.id}` : `button[value="${part.value}"]`);
  for (const field of panel.querySelectorAll("textarea, input:not([type=hidden])")) {
    Object.assign(twinOf(field) ?? {}, field.type === "radio" ? { checked: field.checked } : { value: field.value });
  }
  const [focused, chosen] = [panel.contains(document.activeElement) && document.activeElement, one(".chosen", panel)];
  const { selectionStart, selectionEnd } = focused || {};
  const [toFocus, toChoose] = [focused === panel ? fresh : focused && twinOf(focused), chosen && twinOf(chosen)];
  panel.replaceWith(fresh);
  showChoices(document.body.classList.contains("choosing"));
  toFocus?.focus?.({ preventScroll: true });
  if (typeof selectionStart === "number") toFocus?.setSelectionRange(selectionStart, selectionEnd);
  if (toChoose?.matches("button")) toChoose.classList.add("chosen");
  showNote();
  showStatus();
}

// Says whether a decision that got no answer has arrived. Call it when the card has just been brought up to date.
export function reportUnanswered() {
  if (!unanswered) return;
  if (one("form[data-recorded]")?.dataset.recorded.split(" ").includes(unanswered)) {
    saveDraft(noteDraft(), null);
    say("Your decision did arrive. The gate has recorded it.", "good");
  } else {
    const advice = one(`button[value=${unanswered}]`) ? " Press the button again." : "";
    say(`The gate is answering again, and has not recorded your decision.${advice}`, "bad");
  }
}

// Sets the function that updates the page from the card that comes back with a refusal.
export function whenRefused(update) {
  onRefused = update;
}

function unchoose() {
  document.querySelectorAll(".chosen").forEach((button) => button.classList.remove("chosen"));
}

function showNote() {
  one("#more-choices")?.classList.toggle("noted", Boolean(one("#note")?.value.trim()));
}

// Returns whether the reviewer has given the proof that a critical decision needs, after asking for it if necessary.
async function isProved(form, submitter) {
  if (!("proves" in submitter.dataset) || one("#totp")?.value) return true;
  if (!one("[data-passkey]", form)) {
    showChoices(true);
    one("#totp")?.focus();
    say("Type a code from your authenticator app first.", "bad");
    return false;
  }
  setBusy(form, true);
  try {
    const token = await prove({ purpose: "step-up" });
    document.querySelectorAll("input[name=csrf]").forEach((field) => (field.value = token));
    return true;
  } catch (error) {
    say(error instanceof TypeError ? "The gate cannot be reached, so nothing was done." : error.message, "bad");
    return false;
  } finally {
    setBusy(form, false);
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!form.matches(".card form[method=post]")) return;
  event.preventDefault();
  if (posts.isBusy || !submitter) return;
  unanswered = null;
  if (!(await isProved(form, submitter))) return;
  const { isAccepted, isUnknown, page } = await send(form, submitter, () => saveDraft(noteDraft(), null));
  if (isAccepted) return;
  if (isUnknown) {
    // The record can settle the question only if it did not have such a decision before.
    if (form.dataset.recorded?.split(" ").includes(submitter.value) === false) unanswered = submitter.value;
    const advice = unanswered ? "This page will say as soon as it knows." : "Reload the page to find out.";
    say(`The gate did not answer, so your decision may or may not have arrived. ${advice}`, "bad");
  } else {
    steadily(() => onRefused(page));
  }
  settle();
  one("#sending")?.scrollIntoView({ block: "nearest" });
});

document.addEventListener("click", (event) => {
  if (event.target.closest("#more-choices")) showChoices(!document.body.classList.contains("choosing"));
  // A tap beside the open choices only closes them.
  else if (!event.target.closest(".dock") && showChoices(false)) event.preventDefault();
});

// A reviewer who moves to anything but the code field may have changed their mind, so the choice is cleared.
for (const type of ["focusin", "pointerdown"]) {
  document.addEventListener(type, ({ target }) => target.id === "totp" || unchoose());
}

// The card and the edit form share one note for each action.
document.addEventListener("input", ({ target }) => {
  if (target.id !== "note" || !target.form?.dataset.action) return;
  saveDraft(noteDraft(), target.value);
  showNote();
});

const note = one("form[data-action] #note");
if (note) note.value ||= loadDraft(noteDraft()) ?? "";
showNote();
