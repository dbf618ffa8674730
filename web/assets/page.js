// Refreshes the parts of the page that are marked data-live, and runs the copy buttons.
// Every page works without it.
"use strict";

const refreshEveryMs = 2500;
const patienceMs = 15000;

/** Whether replacing a part would take away the reader's focus or selection. */
function inUse(/** @type {Element} */ part) {
  const selection = getSelection();
  return part.matches(":focus-within, :active") || (!selection.isCollapsed && part.contains(selection.anchorNode));
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "Stowage-Live": "1" }, signal: AbortSignal.timeout(patienceMs) });
  if (response.redirected || response.status === 404) {
    location.reload(); // Signed out, or what the page showed is gone.
    return;
  }
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next && !next.isEqualNode(part) && !inUse(part)) part.replaceWith(next);
  }
}

async function keepFresh() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, refreshEveryMs);
}

/** Without TLS a browser keeps the clipboard from the page, so the text is left selected instead. */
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
