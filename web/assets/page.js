// Refreshes the parts of the page that are marked data-live, and runs the copy buttons.
// Every page works without it.
"use strict";

const refreshEveryMs = 2500;
const timeoutMs = 15000;

/**
 * Makes the node `shown` equal to `next`. Nodes that have not changed stay in place, and so keep the user's focus and
 * selection. An element whose attributes differ is replaced, so that a focused link never changes its target.
 */
function update(/** @type {Node} */ shown, /** @type {Node} */ next) {
  if (shown.isEqualNode(next)) return;
  if (!shown.cloneNode(false).isEqualNode(next.cloneNode(false))) return shown.replaceWith(next);
  if (shown.matches("[data-copy]")) return; // Its label belongs to copy().

  // Match the children from the end, where they are equal, and then pair the others from the start.
  const before = [...shown.childNodes], after = [...next.childNodes];
  let tail = null;
  while (before.length && after.length && before.at(-1).isEqualNode(after.at(-1))) {
    tail = before.pop();
    after.pop();
  }
  before.slice(after.length).forEach((child) => child.remove());
  after.forEach((child, i) => (i < before.length ? update(before[i], child) : shown.insertBefore(child, tail)));
}

async function refresh() {
  const notice = document.querySelector("#notice[data-job]");
  const headers = { "Stowage-Live": "1", "Stowage-Job": notice?.dataset.job ?? "" };
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(timeoutMs) });
  if (response.redirected || response.status === 404) {
    location.reload(); // Signed out, or what the page showed is gone.
    return;
  }
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next) update(part, next);
  }
  const ended = fresh.getElementById("notice");
  if (notice && ended) {
    // The job's outcome replaces the first line. Any warnings below that line still hold.
    notice.firstElementChild.replaceWith(...ended.children);
    if (ended.matches(".warning")) notice.className = ended.className;
    delete notice.dataset.job;
  }
}

async function keepFresh() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, refreshEveryMs);
}

/** A page without TLS has no access to the clipboard, so the text is left selected instead. */
async function copy(/** @type {HTMLButtonElement} */ button) {
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(text);
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target);
});
(document.querySelector("[aria-invalid]") ?? document.querySelector("#change input, #change textarea"))?.focus();
if (document.querySelector("[data-live]")) setTimeout(keepFresh, refreshEveryMs);
