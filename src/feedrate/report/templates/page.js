// Draws each plot's chosen panel, in the colours of the current theme.
"use strict";

const CONFIG = { responsive: true, displayModeBar: false, typesetMath: false };

function draw(plot) {
  const style = getComputedStyle(plot);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const chosen = plot.querySelector("select")?.selectedIndex ?? 0;
  const { data, layout } = JSON.parse(
    plot.querySelectorAll("script")[chosen].textContent,
    (key, value) => (key.endsWith("color") ? colour(value) : value),
  );
  for (const axis of [layout.xaxis, layout.yaxis]) {
    Object.assign(axis, {
      automargin: true,
      // A swipe over a plot scrolls the page.
      fixedrange: matchMedia("(pointer: coarse)").matches,
      gridcolor: colour("rule"),
      zerolinecolor: colour("rule"),
      ticklabelstandoff: 4,
      separatethousands: true,
      exponentformat: "SI",
    });
    Object.assign(axis.title, { standoff: 8, font: { size: 13 } });
  }
  Object.assign(layout, {
    font: { family: style.fontFamily, size: 12, color: colour("muted") },
    hoverlabel: { bgcolor: colour("ink"), font: { color: colour("card") }, align: "left" },
    hovermode: "closest",
    margin: { l: 56, r: 8, t: 20, b: 44 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    showlegend: false,
  });
  plot.querySelectorAll(".legend").forEach((legend, index) => (legend.hidden = index !== chosen));
  Plotly.react(plot.querySelector(".canvas"), data, layout, CONFIG);
}

for (const plot of document.querySelectorAll(".plot")) {
  draw(plot);
  plot.addEventListener("change", () => draw(plot));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(plot));
}
