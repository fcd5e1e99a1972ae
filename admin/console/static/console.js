// Conveniences. Every page works without them.

// The link that `up` prints has its token in the fragment, which reaches no server and no log.
// In a tab that is already here, that link changes only the fragment.
function signInByLink() {
  const form = document.getElementById("sign-in");
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!form || !token) return;
  history.replaceState(null, "", location.pathname + location.search);
  form.elements.token.value = token;
  form.submit();
}
signInByLink();
addEventListener("hashchange", signInByLink);

// A large preview opens with its first people. This fetches the whole one, unless the input changes.
async function previewAll(button) {
  const input = () => new URLSearchParams(new FormData(button.form, button));
  const body = input(), label = button.textContent;
  button.textContent = "Previewing them all…";
  try {
    const answer = await fetch(button.form.action, { method: "POST", body });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!answer.ok || answer.redirected || String(input()) !== String(body)) return;
    document.title = page.title;
    document.querySelector("main").replaceWith(page.querySelector("main"));
  } catch {
  } finally {
    button.textContent = label;
  }
}
document.querySelectorAll("#preview-all").forEach(previewAll);

// Changes only what differs, so that the focus, typed text and opened details stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  if (old.nodeName === "FORM" && old.getAttribute("action") === fresh.getAttribute("action")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // A part with an id is matched by it, since the parts before it may come and go.
  const wanted = [...fresh.childNodes];
  const partner = (node) => node.id && [...old.children].find((each) => each.id === node.id);
  let place = old.firstChild;
  for (const node of wanted) {
    const same = partner(node);
    while (same && place && place !== same) {
      const next = place.nextSibling;
      place.remove();
      place = next;
    }
    if (place && (same || !(place.id || node.id))) {
      const next = place.nextSibling;
      update(place, node);
      place = next;
    } else old.insertBefore(node, place);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

// A page that shows work in progress keeps itself fresh, and says so if it cannot.
async function refresh() {
  if (!document.hidden) {
    let fresh, cause;
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      if (answer.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      fresh = answer.ok && page.querySelector("main");
      cause = page.getElementById("cause")?.textContent;
    } catch {}
    // An old verdict must not stand for the present. The next update shows the new one.
    document.getElementById("verdict")?.toggleAttribute("hidden", !fresh);
    document.querySelector("main").classList.toggle("stale", !fresh);
    document.getElementById("stale").hidden = Boolean(fresh);
    document.querySelector("#stale b").textContent = cause ?? "The server does not answer.";
    if (fresh) update(document.querySelector("main"), fresh);
  }
  refreshLater();
}

function refreshLater() {
  const live = document.querySelector("[data-refresh]");
  if (live) setTimeout(refresh, 1000 * live.dataset.refresh);
}
refreshLater();
