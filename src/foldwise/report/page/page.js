// Charts are rendered lazily, as they approach the viewport, so that a long report opens quickly.
const observer = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => renderChart(entry.target)),
  { rootMargin: "600px" },
);

function renderChart(chart) {
  observer.unobserve(chart);
  const { data, layout } = JSON.parse(chart.dataset.figure);
  // On a touch screen, dragging must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  Plotly.newPlot(chart, data, { ...layout, dragmode }, { responsive: true, displayModeBar: false });
}

function sortTable(heading) {
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const sibling of heading.parentElement.children) sibling.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const getText = (row) => row.cells[heading.cellIndex].textContent;
  const compareText = heading.classList.contains("number")
    ? (a, b) => a.replaceAll(",", "") - b.replaceAll(",", "")
    : new Intl.Collator(undefined, { numeric: true }).compare;
  // Empty cells sort last in both directions.
  const compareRows = (a, b) => !getText(a) - !getText(b) || direction * compareText(getText(a), getText(b));
  body.append(...[...body.rows].sort(compareRows));
}

document.querySelectorAll(".chart").forEach((chart) => observer.observe(chart));
document.querySelectorAll("th").forEach((heading) => heading.addEventListener("click", () => sortTable(heading)));
addEventListener("beforeprint", () => document.querySelectorAll(".chart:empty").forEach(renderChart));
