// This script prevents a tap from landing on the wrong button. Buttons keep their position when the page updates, and
// ignore taps for a moment after they appear or change. Keyboard shortcuts do not depend on position, so they always
// work.

const SETTLE_MS = 1500;
let timer;

// Makes the decision buttons ignore taps for a moment. The server also sets the `settling` class, so that taps are
// ignored before this script has run.
export function settle() {
  const mark = (isSettling) =>
    document.querySelectorAll("form[data-decision]").forEach((form) => form.classList.toggle("settling", isSettling));
  mark(true);
  clearTimeout(timer);
  timer = setTimeout(() => mark(false), SETTLE_MS);
}

// Calls `change` to update the page, and keeps the card's buttons at the same position on the screen.
export function steadily(change) {
  const buttons = () => document.querySelector("#decision .buttons:not(:empty)");
  const [before, place] = [buttons(), buttons()?.getBoundingClientRect()];
  const heights = [...document.querySelectorAll("[data-keeps-height]")].map((part) => [part.id, part.getBoundingClientRect().height]);
  change();
  if (!before || !buttons()) return;
  for (const [id, height] of buttons() === before ? [] : heights) {
    const part = document.querySelector(`#${id}[data-keeps-height]`);
    // The parts of a bar that is fixed to the screen cannot move its buttons.
    if (part && getComputedStyle(part.closest(".dock") ?? part).position !== "fixed") part.style.minHeight = `${height}px`;
  }
  const shift = () => buttons().getBoundingClientRect().top - place.top;
  const isInView = place.height > 0 && place.top < innerHeight && place.bottom > 0;
  if (isInView && shift()) scrollBy(0, shift());
  if (buttons() !== before || Math.abs(shift()) >= 1) settle();
}
