// Figures are made in the light theme's colours, which stand for these of the page.
const THEMED = { "#ffffff": "paper", "#1c2430": "ink", "#566175": "grey", "#e1e5eb": "line" };

function drawFigure(element, json) {
  const page = getComputedStyle(document.documentElement);
  const { data, layout } = JSON.parse(json, (key, value) =>
    key.endsWith("color") && Object.hasOwn(THEMED, value) ? page.getPropertyValue(`--${THEMED[value]}`) : value,
  );
  // On a phone the legend has about two entries a row, and must not take the plot's room.
  const entries = layout.showlegend ? data.filter((trace) => trace.showlegend !== false).length : 0;
  if (element.clientWidth < 480) layout.height += 20 * Math.floor(entries / 2);
  element.style.height = `${layout.height}px`;
  return Plotly.newPlot(element, data, layout, {
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
    toImageButtonOptions: { format: "svg" },
  });
}
