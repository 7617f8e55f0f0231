// Keeps #nlitune-live as its data-source now gives it. The server draws everything.
(() => {
  const POLL_MILLISECONDS = 3000;
  const live = document.getElementById("nlitune-live");
  const trouble = document.getElementById("nlitune-trouble");
  if (!live) return;
  let timer, latest;

  // Only what differs is changed, so that a selection, a scrolled table and the focus all stay.
  function morph(shown, fresh) {
    if (shown.isEqualNode(fresh)) return;
    if (!fresh.tagName || shown.tagName !== fresh.tagName || shown.id !== fresh.id) {
      return shown.replaceWith(fresh);
    }
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    after.forEach((child, index) => (before[index] ? morph(before[index], child) : shown.append(child)));
    before.slice(after.length).forEach((child) => child.remove());
  }

  async function refresh() {
    clearTimeout(timer);
    const mine = (latest = Symbol());
    try {
      if (document.hidden) return;
      const source = new URL(live.dataset.source, location);
      source.search ||= location.search;
      source.searchParams.set("at", location.pathname);
      const response = await fetch(source);
      const text = await response.text();
      if (mine !== latest) return;
      if (!response.ok) throw new Error([404, 503].includes(response.status) ? text : response.statusText);
      const focused = document.activeElement.id;
      morph(live, new DOMParser().parseFromString(text, "text/html").getElementById(live.id));
      // A study that changes its state moves in the list.
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      trouble.hidden = true;
    } catch (error) {
      trouble.textContent = `This page is out of date, and is trying again. ${error.message}`;
      trouble.hidden = false;
    } finally {
      if (mine === latest) timer = setTimeout(refresh, POLL_MILLISECONDS);
    }
  }

  // What the reader opens or closes is kept in the address, and so outlasts a refresh or a reload.
  function remember(study, isOpen) {
    const address = new URL(location);
    for (const key of ["open", "closed"]) address.searchParams.delete(key, study.dataset.id);
    address.searchParams.append(isOpen ? "open" : "closed", study.dataset.id);
    history.replaceState(null, "", address);
  }

  live.addEventListener("click", (event) => {
    const study = event.target.closest("summary")?.parentElement;
    if (!study) return;
    if (event.target.closest(".advice")) return event.preventDefault(); // it is there to be copied
    remember(study, !study.open);
    refresh();
  });
  live.addEventListener("focusin", ({ target }) => {
    if (target.matches("details a")) remember(target.closest("details"), true);
  });
  const form = document.getElementById("nlitune-enqueue");
  const [answer, queue] = [document.querySelector("#nlitune-enqueue output"), form?.dataset.to];
  form?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const body = JSON.stringify(Object.fromEntries(new FormData(form)));
    answer.value = await fetch(queue, { method: "POST", headers: { "Content-Type": "application/json" }, body })
      .then(async (response) => (await response.json()).reason)
      .catch(() => "It was not enqueued: the server or its database did not answer.");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, POLL_MILLISECONDS);
})();
