// Two conveniences. Every page works without them.

// The link that `up` prints has its token in the fragment, which reaches no server and no log.
const signIn = document.getElementById("sign-in");
const token = new URLSearchParams(location.hash.slice(1)).get("token");
if (signIn && token) {
  history.replaceState(null, "", location.pathname);
  signIn.elements.token.value = token;
  signIn.submit();
}

// A page that shows work in progress keeps itself fresh, except while someone is typing.
const live = document.querySelector("[data-refresh]");
if (live) {
  setInterval(() => {
    if (!document.hidden && !document.activeElement.matches("input")) location.reload();
  }, 1000 * (live.dataset.refresh || 15));
}
