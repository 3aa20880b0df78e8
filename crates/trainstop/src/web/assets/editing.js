// This script works the edit form. It adds and removes fields, and keeps a draft so that a reload loses nothing.

import { loadDraft, posts, saveDraft, say, send } from "./sending.js";

const form = document.querySelector("form.editing");
const draftName = `edit ${form?.dataset.action}`;
// `added` lists the key of each list or object that got a new entry, in order. `values` has each control that changed.
const draft = { added: [], values: {} };

// Adds an entry to a list or an object from its template, and returns the entry's element.
function addEntry(key) {
  const template = document.getElementById(`${key}-new`);
  if (!template) return null;
  const index = draft.added.filter((earlier) => earlier === key).length;
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll(`"${key}-new`, `"${key}-n${index}`));
  draft.added.push(key);
  return template.previousElementSibling;
}

function setPresence(field, presence) {
  const input = field.firstElementChild;
  field.dataset.presence = input.value = draft.values[input.name] = presence;
}

// Moves the focus into a field, because the button that was pressed is now hidden.
function focusIn(field) {
  const shown = (selector) => [...field.querySelectorAll(selector)].find((control) => control.offsetWidth > 0);
  (shown(".key input") ?? shown("input, textarea, select") ?? shown("button"))?.focus();
}

function restore({ added, values }) {
  added.forEach(addEntry);
  for (const [name, value] of Object.entries(values)) {
    const control = document.getElementById(name) ?? form.elements[name];
    if (!control) continue;
    if (control.type === "hidden") setPresence(control.parentElement, value);
    else control[control.type === "checkbox" ? "checked" : "value"] = draft.values[name] = value;
  }
  say("The form has the changes that you had not sent. Cancel discards them.");
}

form?.addEventListener("click", ({ target }) => {
  if (target.closest("[data-discards]")) return saveDraft(draftName, null);
  const { adds, becomes } = target.closest("button")?.dataset ?? {};
  if (!adds && !becomes) return;
  const field = adds ? addEntry(adds) : target.closest(".field");
  if (becomes) setPresence(field, becomes);
  focusIn(field);
  saveDraft(draftName, draft);
});

form?.addEventListener("input", ({ target }) => {
  if (target.id === "note") return;
  target.removeAttribute("aria-invalid");
  draft.values[target.name] = target.type === "checkbox" ? target.checked : target.value;
  saveDraft(draftName, draft);
});

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (posts.isBusy) return;
  const discard = () => [draftName, `note ${form.dataset.action}`].forEach((name) => saveDraft(name, null));
  const { isUnknown, field } = await send(form, event.submitter, discard);
  if (isUnknown) say("The gate did not answer, so your edit may or may not have arrived. It is safe to send it again.", "bad");
  const faulty = field && document.getElementById(field);
  if (!faulty) return;
  faulty.setAttribute("aria-invalid", "true");
  faulty.focus();
  faulty.scrollIntoView({ block: "center" });
});

const saved = form && loadDraft(draftName);
if (saved) restore(saved);
