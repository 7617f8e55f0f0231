// Keeps #nlitune-live as its data-source now gives it. The server draws everything.
(() => {
  const POLL_MILLISECONDS = 3000;
  // A late answer is announced, but awaited for longer, or a slow server could never be heard.
  const LATE_MILLISECONDS = 4000;
  const LOST_MILLISECONDS = 15000;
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

  function complain(cause) {
    trouble.textContent = cause;
    trouble.hidden = !cause;
    live.classList.toggle("stale", Boolean(cause));
  }

  // SQLite gives a deleted study's id to the next one. So a study's page keeps its UUID in the address.
  function pinAddress() {
    if ("pinned" in live.dataset) history.replaceState(null, "", live.dataset.source);
  }

  // optuna-dashboard knows only ids, so its page is left when one that it has seen changes hands.
  const owners = {};
  function followOwners() {
    if (!live.dataset.owners) return;
    const now = JSON.parse(live.dataset.owners);
    const shown = location.pathname.match(/\/studies\/(\d+)/)?.[1];
    if (shown in owners && owners[shown] !== now[shown]) {
      return location.replace(`/nlitune/studies/${shown}?study=${owners[shown]}`);
    }
    if (Object.keys(now).some((id) => id in owners && owners[id] !== now[id])) return location.reload();
    Object.assign(owners, now);
  }

  async function refresh() {
    clearTimeout(timer);
    const mine = (latest = Symbol());
    const outOfDate = (cause) =>
      mine === latest && complain(`This page is out of date, and is trying again. ${cause}`);
    const silence = "The server or its database does not answer.";
    const late = setTimeout(outOfDate, LATE_MILLISECONDS, silence);
    try {
      if (document.hidden) return;
      const source = new URL(live.dataset.source, location);
      source.search ||= location.search;
      source.searchParams.set("at", location.pathname);
      const response = await fetch(source, { signal: AbortSignal.timeout(LOST_MILLISECONDS) });
      const text = await response.text();
      if (mine !== latest) return;
      if ("reload" in live.dataset) return response.status === 503 ? complain("") : location.reload();
      if (response.status === 404) return complain(text);
      if (!response.ok) return outOfDate(response.status === 503 ? text : response.statusText);
      const focused = document.activeElement.id;
      morph(live, new DOMParser().parseFromString(text, "text/html").getElementById(live.id));
      // A study that changes its state moves in the list.
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      complain("");
      pinAddress();
      followOwners();
    } catch {
      outOfDate(silence);
    } finally {
      clearTimeout(late);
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

  // One change at a time, so that a double click makes one.
  const form = document.getElementById("nlitune-enqueue");
  const answer = document.getElementById("nlitune-answer");
  let isChanging = false;
  async function change(action, values) {
    if (isChanging) return;
    isChanging = true;
    answer.value = "One moment…";
    const address = new URL(live.dataset.source, location);
    address.pathname += `/${action}`;
    const request = { method: "POST", headers: { "Content-Type": "application/json" } };
    const outcome = await fetch(address, { ...request, body: JSON.stringify(values) })
      .then(async (response) => (response.headers.get("Content-Type").includes("json") ? (await response.json()).reason : response.text()))
      .catch(() => "The server did not answer.");
    await refresh();
    answer.value = outcome;
    isChanging = false;
  }

  form?.addEventListener("submit", (event) => {
    event.preventDefault();
    change("enqueue", Object.fromEntries(new FormData(form)));
  });
  // The second click of a double one may come after the answer to the first.
  form?.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
  live.addEventListener("click", (event) => {
    const { withdraws } = event.target.dataset;
    if (withdraws) return event.detail > 1 || change(`withdraw/${withdraws}`, {});
    const study = event.target.closest("summary")?.parentElement;
    if (!study) return;
    if (event.target.closest(".advice")) return event.preventDefault(); // it is there to be copied
    remember(study, !study.open);
    refresh();
  });
  live.addEventListener("focusin", ({ target }) => {
    if (target.matches("details a")) remember(target.closest("details"), true);
  });
  document.addEventListener("visibilitychange", refresh);
  pinAddress();
  followOwners();
  timer = setTimeout(refresh, POLL_MILLISECONDS);
})();
