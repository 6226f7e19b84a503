// The measurement table. It is virtualised, so its cost does not grow with the number of cells.

import { createHtml } from "./dom.js";

const ROW_HEIGHT_PX = 28;
const RENDERED_ROW_COUNT = 40;

export function getColumns({ pixelSizeUm }) {
  const [lengthSuffix, areaSuffix, unit] = pixelSizeUm ? ["um", "um2", "µm"] : ["px", "px", "px"];
  return [
    { key: "cell", name: "Cell", digits: 0 },
    { key: `area_${areaSuffix}`, name: `Area (${unit}²)`, digits: 0 },
    { key: `nucleus_area_${areaSuffix}`, name: `Nucleus (${unit}²)`, digits: 0 },
    { key: "nc_ratio", name: "N/C ratio", digits: 3 },
    { key: `diameter_${lengthSuffix}`, name: `Diameter (${unit})`, digits: 1 },
    { key: "circularity", name: "Circularity", digits: 2 },
    { key: "nuclear_darkness", name: "Nuclear darkness", digits: 2 },
    { key: "overlap", name: "Overlap", digits: 2 },
    { key: "score", name: "Score", digits: 2 },
    { key: "cut_by_border", name: "Cut by border" },
    { key: "edited", name: "Edited" },
  ];
}

function formatValue(value, digits) {
  if (typeof value === "boolean") return value ? "yes" : "";
  return value === null ? "" : value.toFixed(digits);
}

export class Table {
  constructor(root, onSelect) {
    this.container = root.querySelector(".spc-table");
    Object.assign(this, { onSelect, sortIndex: 0, isDescending: false, rows: [] });
    this.container.onscroll = () => this.renderRows();
    this.container.onkeydown = (event) => this.handleKey(event);
  }

  handleKey(event) {
    const index = this.rows.indexOf(this.selectedCell);
    const lastIndex = this.rows.length - 1;
    const targetIndex = { ArrowDown: Math.min(index + 1, lastIndex), ArrowUp: Math.max(index - 1, 0), Home: 0, End: lastIndex }[event.key];
    if (!this.rows[targetIndex]) return;
    event.preventDefault();
    this.onSelect(this.rows[targetIndex]);
  }

  setCells(cells, columns) {
    Object.assign(this, { cells, columns });
    const { key } = columns[this.sortIndex];
    const sign = this.isDescending ? -1 : 1;
    this.rows = cells.toSorted((a, b) => (a[key] === null) - (b[key] === null) || sign * (a[key] - b[key]));
    const headers = columns.map(({ name }, index) => {
      const order = index !== this.sortIndex ? "none" : this.isDescending ? "descending" : "ascending";
      return createHtml("th", { "aria-sort": order }, createHtml("button", { onclick: () => this.sortByColumn(index) }, name));
    });
    this.container.querySelector("thead").replaceChildren(createHtml("tr", {}, ...headers));
    this.renderRows();
  }

  sortByColumn(index) {
    this.isDescending = index === this.sortIndex ? !this.isDescending : index > 0;
    this.sortIndex = index;
    this.setCells(this.cells, this.columns);
    this.container.scrollTop = 0;
    this.container.querySelectorAll("th button")[index].focus({ preventScroll: true });
  }

  selectCell(cell, shouldScroll) {
    this.selectedCell = cell;
    this.renderRows();
    if (!cell || !shouldScroll) return;
    const { scrollTop, clientHeight } = this.container;
    const rowTop = this.rows.indexOf(cell) * ROW_HEIGHT_PX;
    const bodyHeight = clientHeight - this.container.querySelector("thead").offsetHeight;
    this.container.scrollTop = Math.min(rowTop, Math.max(scrollTop, rowTop + ROW_HEIGHT_PX - bodyHeight));
  }

  renderRows() {
    const topIndex = Math.floor(this.container.scrollTop / ROW_HEIGHT_PX);
    const startIndex = Math.max(0, Math.min(topIndex - 10, this.rows.length - RENDERED_ROW_COUNT));
    const rows = this.rows.slice(startIndex, startIndex + RENDERED_ROW_COUNT);
    const createSpacer = (rowCount) => createHtml("tr", { style: `height: ${rowCount * ROW_HEIGHT_PX}px`, "aria-hidden": true });
    const createRow = (cell) =>
      createHtml(
        "tr",
        { "aria-selected": cell === this.selectedCell, style: `--cell: ${cell.colour}`, onclick: () => this.onSelect(cell) },
        ...this.columns.map(({ key, digits }) => createHtml("td", {}, formatValue(cell[key], digits))),
      );
    const remainingCount = this.rows.length - startIndex - rows.length;
    const body = this.container.querySelector("tbody");
    body.replaceChildren(createSpacer(startIndex), ...rows.map(createRow), createSpacer(remainingCount));
  }
}
