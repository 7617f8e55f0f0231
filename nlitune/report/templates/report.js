const CONFIG = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
  toImageButtonOptions: { format: "svg" },
};

// Plotly measures text as it draws, so a figure is drawn only once it is shown. One at a time,
// so that the page can be read meanwhile.
async function drawShown() {
  document.body.removeAttribute("data-drawn");
  for (const plot of document.querySelectorAll(".plot")) {
    if (!plot.offsetParent) continue;
    const source = plot.querySelector("script");
    if (source) {
      source.remove();
      const { data, layout } = JSON.parse(source.textContent);
      await Plotly.newPlot(plot, data, layout, CONFIG);
      await new Promise((resolve) => setTimeout(resolve));
    } else if (plot._fullLayout && Math.abs(plot._fullLayout.width - plot.clientWidth) > 1) {
      Plotly.Plots.resize(plot);
    }
  }
  document.body.setAttribute("data-drawn", "");
}

let drawing = Promise.resolve();
function draw() {
  drawing = drawing.then(drawShown);
}

function choose(choices, chosen) {
  [...choices.nextElementSibling.children].forEach((panel, index) => {
    panel.hidden = index !== chosen;
  });
  choices.querySelectorAll("button").forEach((button, index) => {
    button.setAttribute("aria-pressed", index === chosen);
  });
  draw();
}

function showSetup(chosen) {
  for (const part of document.querySelectorAll("[data-setup]")) {
    part.hidden = Number(part.dataset.setup) !== chosen;
  }
  draw();
}

for (const choices of document.querySelectorAll(".choices")) {
  choices.autocomplete = "off";
  choices.addEventListener("change", () => choose(choices, choices.selectedIndex));
  choices.querySelectorAll("button").forEach((button, index) => {
    button.addEventListener("click", () => choose(choices, index));
  });
}

const setup = document.getElementById("setup");
if (setup) {
  // A link to a section of another setup opens that setup.
  const target = document.getElementById(location.hash.slice(1));
  setup.selectedIndex = Number(target?.closest("[data-setup]")?.dataset.setup ?? 0);
  setup.addEventListener("change", () => showSetup(setup.selectedIndex));
  showSetup(setup.selectedIndex);
  target?.scrollIntoView();
}
draw();
