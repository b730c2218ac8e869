// Keeps the parts of a page that are marked `data-live` up to date. Every page works without it.
// A plan is never swapped under its reader: if it changes, the form goes and a notice says so.

const INTERVAL_MS = 2000;

/** @param {Document} page */
function editionOf(page) {
  return page.getElementById("request")?.dataset.edition;
}

/**
 * @param {string} id
 * @param {boolean} shown
 */
function show(id, shown) {
  document.getElementById(id)?.toggleAttribute("hidden", !shown);
}

/** @param {Document} fresh */
function follow(fresh) {
  if (editionOf(fresh) !== editionOf(document)) {
    show("decide", false);
    show("changed", true);
  }
  const focused = document.activeElement?.id;
  for (const part of document.querySelectorAll("[data-live]")) {
    const newer = fresh.getElementById(part.id);
    if (newer && newer.innerHTML !== part.innerHTML) {
      part.replaceChildren(...newer.childNodes);
    }
  }
  if (focused && document.activeElement?.id !== focused) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
  document.title = fresh.title;
}

/** @param {string} url */
async function poll(url) {
  try {
    const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(10_000) });
    if (response.ok) {
      follow(new DOMParser().parseFromString(await response.text(), "text/html"));
    }
    show("offline", !response.ok);
  } catch {
    show("offline", true);
  }
  setTimeout(poll, INTERVAL_MS, url);
}

const source = document.querySelector("[data-live]")?.getAttribute("data-live");
if (source) {
  setTimeout(poll, INTERVAL_MS, source);
}
