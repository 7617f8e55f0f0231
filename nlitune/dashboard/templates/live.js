const POLL_MILLISECONDS = 3000;
const [live, trouble, waiting, update, alone] = ["live", "trouble", "waiting", "update", "alone"].map(
  (id) => document.getElementById(id),
);
const frame = document.querySelector("iframe");
let shownEdition = null;
let shownMatrix = null;

function loadReport() {
  shownEdition = document.getElementById("matrix").dataset.edition;
  waiting.textContent = "Computing…";
  waiting.hidden = frame.hidden = alone.hidden = false;
  update.hidden = true;
  frame.src = `${alone.href}?edition=${shownEdition}`;
}

// The first report loads by itself. Later ones wait to be asked for, so that the page does not
// change under its reader.
function offerReport() {
  const { edition, done } = document.getElementById("matrix").dataset;
  if (shownEdition !== null) update.hidden = edition === shownEdition || done === "0";
  else if (done !== "0") loadReport();
}

async function poll() {
  try {
    if (document.hidden) return;
    const response = await fetch("/nlitune/matrix");
    const text = await response.text();
    if (!response.ok) throw new Error(response.status === 503 ? text : response.statusText);
    if (text !== shownMatrix) live.innerHTML = shownMatrix = text;
    trouble.hidden = true;
    offerReport();
  } catch (error) {
    trouble.textContent = `This page is out of date, and is trying again. ${error.message}`;
    trouble.hidden = false;
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

frame.addEventListener("load", () => (waiting.hidden = shownEdition !== null));
update.addEventListener("click", loadReport);
offerReport();
setTimeout(poll, POLL_MILLISECONDS);
