// Figures are made in the light theme's colours, which stand for these of the page.
const THEMED = { "#ffffff": "paper", "#1c2430": "ink", "#566175": "grey", "#e1e5eb": "line", "#0072B2": "blue" };
const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
  toImageButtonOptions: { format: "svg" },
};
const dark = matchMedia("(prefers-color-scheme: dark)");
// Without a mouse, a drag must scroll the page, and a toolbar would never get out of the way.
const mouse = matchMedia("(hover: hover) and (min-width: 761px)");
const menu = document.getElementById("setup");

function drawFigure(plot) {
  const page = getComputedStyle(document.documentElement);
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent, (key, value) =>
    key.endsWith("color") && THEMED[value] ? page.getPropertyValue(`--${THEMED[value]}`) : value,
  );
  layout.width ??= Math.max(plot.clientWidth, layout.meta?.least_width ?? 0);
  // On a phone the legend has about two entries a row, and must not take the plot's room.
  const entries = layout.showlegend ? data.filter((trace) => trace.showlegend !== false).length : 0;
  if (layout.width < 480) layout.height += 20 * Math.floor(entries / 2);
  plot.style.height = `${layout.height}px`;
  if (!mouse.matches) layout.dragmode = false;
  return Plotly.newPlot(plot, data, layout, { ...CONFIG, displayModeBar: mouse.matches && "hover" });
}

// Plotly measures text as it draws, so a figure is drawn only once it is shown. One at a time,
// so that the page can be read meanwhile.
let drawing = Promise.resolve();
function draw() {
  document.body.removeAttribute("data-drawn");
  const turn = (drawing = drawing.then(async () => {
    for (const plot of document.querySelectorAll(".fold[open] .plot")) {
      const look = `${plot.clientWidth} ${dark.matches} ${mouse.matches}`;
      if (!plot.clientWidth || plot.dataset.look === look) continue;
      plot.dataset.look = look;
      await drawFigure(plot);
      await new Promise((resolve) => setTimeout(resolve));
    }
    if (turn === drawing) document.body.setAttribute("data-drawn", "");
  }));
}

// The address names the setup, and perhaps one of its sections, which is then unfolded.
function followAddress() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  // A section that is of no setup leaves the choice as it was.
  const named = target ? target.closest(".setup") : document.querySelector(".setup");
  const chosen = (named ?? document.querySelector(".setup:not([hidden])")).dataset.setup;
  for (const part of document.querySelectorAll(".setup")) part.hidden = part.dataset.setup !== chosen;
  if (menu) menu.value = chosen;
  if (target?.matches("details")) {
    target.open = true;
    target.scrollIntoView();
  }
  draw();
}

menu?.addEventListener("change", () => {
  history.pushState(null, "", `#${encodeURI(menu.value)}`);
  followAddress();
});
for (const choices of document.querySelectorAll(".choices")) {
  choices.addEventListener("change", () => {
    [...choices.nextElementSibling.children].forEach((panel, at) => (panel.hidden = at !== choices.selectedIndex));
    draw();
  });
}
document.querySelectorAll(".files a").forEach(async (link) => {
  const packed = new Blob([Uint8Array.from(atob(link.dataset.packed), (byte) => byte.charCodeAt())]);
  const file = await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).blob();
  link.href = URL.createObjectURL(file);
});
for (const event of ["hashchange", "pageshow"]) addEventListener(event, followAddress);
addEventListener("toggle", draw, true);
addEventListener("resize", draw);
dark.addEventListener("change", draw);
