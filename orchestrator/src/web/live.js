// Keeps a page current: fetches it again, and replaces the sections that differ.

const PAUSE_MS = 2000;
const PATIENCE_MS = 20000;

/** @param {Element} section */
function isBeingRead(section) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(section, true);
}

/** @param {Document} fresh */
function merge(fresh) {
  const sections = (/** @type {Document} */ page) => [...page.querySelectorAll("main > *")];
  const [before, after] = [sections(document), sections(fresh)];
  if (before.map((section) => section.id).join() !== after.map((section) => section.id).join()) {
    location.reload();
    return;
  }
  for (const details of document.querySelectorAll("details[id][open]")) {
    fresh.getElementById(details.id)?.setAttribute("open", "");
  }
  before.forEach((section, place) => {
    if (!section.isEqualNode(after[place]) && !isBeingRead(section)) section.replaceWith(after[place]);
  });
}

async function refresh() {
  if (!document.hidden) {
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      // A proxy's error page is no reason to drop what is shown.
      if (fresh.getElementById("offline") === null) throw new Error(response.statusText);
      merge(fresh);
      document.body.classList.remove("offline");
    } catch {
      document.body.classList.add("offline");
    }
  }
  setTimeout(refresh, PAUSE_MS);
}

setTimeout(refresh, PAUSE_MS);
