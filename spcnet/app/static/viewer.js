// Shows one image's view, and turns clicks and strokes into edits. It makes no request itself.

import { CLICK_TOLERANCE_PX } from "./camera.js";
import { renderGallery, renderHistogram } from "./charts.js";
import { getButton, getElement, root, setOptions } from "./dom.js";
import { containsPoint, getBounds, getDistance } from "./geometry.js";
import { showHint } from "./messages.js";
import { Panels } from "./panels.js";
import { buildCellDetails, buildLegend, buildMetrics } from "./report.js";
import { preferences, updatePreferences } from "./storage.js";
import { Table, getColumns } from "./table.js";

const STROKE_TOOLS = ["draw_cell", "draw_nucleus", "redraw"];
const toReference = (cell) => cell && { number: cell.cell, centre: cell.centre };

// The edits that remain after the undos and redos among `edits`.
function resolveHistory(edits) {
  const [applied, undone] = [[], []];
  for (const edit of edits) {
    if (edit.kind === "undo") undone.push(...applied.splice(-1));
    else if (edit.kind === "redo") applied.push(...undone.splice(-1));
    else {
      applied.push(edit);
      undone.length = 0;
    }
  }
  return applied;
}

export class Viewer {
  constructor({ onEdit, onRayChange }) {
    Object.assign(this, { onEdit, view: null, cells: [], selectedCell: null, pendingEdits: [], isPanKeyDown: false });
    this.panels = new Panels({
      onClick: (point) => this.handleClick(point),
      onPress: (point) => this.handlePress(point),
      onViewChange: () => this.view && updatePreferences({ viewBox: this.panels.camera.viewBox }),
    });
    this.table = new Table(root, (cell) => this.revealCell(cell));
    for (const button of root.querySelectorAll("[data-tool]")) button.onclick = () => this.setTool(button.dataset.tool);
    getElement("column-select").onchange = () => this.renderCharts();
    getElement("ray-select").onchange = ({ target }) => {
      updatePreferences({ rayIndex: target.value === "" ? null : Number(target.value) });
      this.selectCell(this.selectedCell);
      onRayChange();
    };
    this.setEnlarged(preferences.isEnlarged);
    this.setTool(preferences.tool);
  }

  // `preview` is the image's decoded picture. `numberToSelect` is a cell that an edit added or changed.
  showView(view, preview, numberToSelect) {
    const previous = this.view;
    const isNewImage = view?.imageId !== previous?.imageId;
    const { viewBox, selectedNumber } = preferences;
    Object.assign(this, { view, preview });
    if (!view) return;
    if (isNewImage) this.panels.setImage(view.shape, preview.src, viewBox);
    if (isNewImage || view.predictionId !== previous.predictionId) this.renderMenus(previous);
    if (!isNewImage && view.isCorrected) {
      // Colours are assigned by index, so they would all change when a cell is deleted.
      const colours = new Map(previous.cells.map((cell) => [cell.cell, cell.colour]));
      for (const cell of view.cells) cell.colour = colours.get(cell.cell) ?? cell.colour;
    }
    // Until the first edit, numbers change with the thresholds, but centres do not.
    const selected = isNewImage ? null : this.selectedCell;
    const number = numberToSelect ?? (isNewImage ? selectedNumber : view.isCorrected && previous.isCorrected && selected?.cell);
    this.selectedCell = view.cells.find((cell) => (number ? cell.cell === number : selected && getDistance(cell.centre, selected.centre) < 0.01));

    getElement("legend").replaceChildren(...buildLegend(view, this.onEdit));
    getElement("metrics").hidden = !view.evaluation;
    if (view.evaluation) getElement("metrics").replaceChildren(...buildMetrics("This image", view.evaluation.metrics));
    this.renderCells();
    this.renderCharts();
  }

  renderMenus(previous) {
    const { view } = this;
    const rayOptions = Array.from({ length: view.rayCount }, (_, i) => [i, `ray ${i} (${Math.round((360 * i) / view.rayCount)}°)`]);
    if (preferences.rayIndex >= view.rayCount) updatePreferences({ rayIndex: null });
    setOptions(getElement("ray-select"), [["", "mean of all rays"], ...rayOptions]);
    getElement("ray-select").value = preferences.rayIndex ?? "";
    const [columns, columnSelect] = [getColumns(view), getElement("column-select")];
    const defaultIndex = columns.findIndex(({ key }) => key.startsWith(view.hasNuclei ? "nc_ratio" : "area"));
    const columnIndex = previous?.hasNuclei === view.hasNuclei ? columnSelect.value : defaultIndex;
    setOptions(columnSelect, columns.map(({ name }, index) => [index, name]).slice(1, -2));
    columnSelect.value = columnIndex;
  }

  // `edits` are those that the view does not include yet.
  setPendingEdits(edits) {
    this.pendingEdits = edits;
    if (this.view) this.renderCells();
  }

  renderCells() {
    const { view, pendingEdits } = this;
    const effectiveEdits = resolveHistory(pendingEdits);
    const deletedNumbers = effectiveEdits.filter(({ kind }) => kind === "delete").map(({ cell }) => cell.number);
    this.cells = view.cells.filter((cell) => !deletedNumbers.includes(cell.cell));
    this.panels.setCells(this.cells, view);
    this.panels.setPendingEdits(effectiveEdits);
    this.table.setCells(this.cells, getColumns(view));
    const pendingReview = effectiveEdits.findLast(({ kind }) => kind.endsWith("review"));
    getElement("reviewed").checked = pendingReview ? pendingReview.kind === "review" : view.isReviewed;
    getButton("undo").disabled = !view.canUndo && !pendingEdits.length;
    getButton("redo").disabled = !view.canRedo && !pendingEdits.some(({ kind }) => kind === "undo");
    this.selectCell(this.cells.includes(this.selectedCell) ? this.selectedCell : null);
  }

  renderCharts() {
    const { view } = this;
    getElement("gallery-heading").hidden = !view.hasNuclei;
    renderHistogram(getElement("histogram"), view.cells, getColumns(view)[getElement("column-select").value]);
    renderGallery(getElement("gallery"), view, this.preview, (cell) => this.revealCell(cell));
  }

  selectCell(cell, shouldScrollTable = false) {
    this.selectedCell = cell ??= null;
    if (!this.view) return;
    updatePreferences({ selectedNumber: cell?.cell ?? null });
    const { tool, rayIndex } = preferences;
    this.panels.selectCell(cell, { rayIndex, rayCount: this.view.rayCount, hasHandles: tool === "select" });
    this.table.selectCell(cell, shouldScrollTable);
    const deleteNuclei = () => this.onEdit({ kind: "delete_nuclei", cell: toReference(cell) });
    getElement("details").replaceChildren(...buildCellDetails(cell, this.view, tool, deleteNuclei));
    getButton("delete").disabled = !cell;
  }

  revealCell(cell) {
    this.selectCell(cell, true);
    this.panels.camera.zoomToBox(getBounds(cell.outlines[0]));
    // A large panel needs only its middle in view, which leaves the table on screen too.
    const { top, height } = this.panels.panels.outlines.viewport.getBoundingClientRect();
    const hiddenPx = -(top + height / 4);
    if (hiddenPx > 0) window.scrollBy(0, -hiddenPx);
  }

  deleteSelectedCell() {
    if (this.selectedCell) this.onEdit({ kind: "delete", cell: toReference(this.selectedCell) });
  }

  // Drawing needs room, so it enlarges the outlines unless the user has chosen a layout.
  setTool(tool) {
    updatePreferences({ tool });
    root.dataset.activeTool = tool;
    for (const button of root.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
    if (STROKE_TOOLS.includes(tool) && preferences.isEnlarged === null) this.setEnlarged(true);
    this.panels.camera.cancelDrag();
    this.selectCell(this.selectedCell);
  }

  setEnlarged(isEnlarged) {
    updatePreferences({ isEnlarged });
    getButton("enlarge").ariaPressed = root.classList.toggle("enlarged", Boolean(isEnlarged));
    if (isEnlarged && this.view) getElement("stage").scrollIntoView({ block: "nearest" });
  }

  handlePress(point) {
    const { tool } = preferences;
    showHint("");
    if (this.isPanKeyDown || tool === "add") return null;
    if (tool === "select") {
      return this.panels.startVertexDrag(point, (cell, move) => this.onEdit({ kind: "move", cell: toReference(cell), ...move }));
    }
    return this.panels.startStroke(point, (stroke) => {
      if (tool === "draw_cell") this.selectCell(null);
      this.onEdit({ kind: tool, stroke, cell: toReference(this.selectedCell) });
    });
  }

  // Of the cells that contain `point`, selects the one with the nearest centre. A repeated click selects the next.
  handleClick(point) {
    getElement("panels").focus({ preventScroll: true });
    if (preferences.tool === "add") return this.onEdit({ kind: "add", point });
    const candidates = this.cells.filter((cell) => containsPoint(cell.outlines[0], point));
    candidates.sort((a, b) => getDistance(a.centre, point) - getDistance(b.centre, point));
    const tolerance = CLICK_TOLERANCE_PX * this.panels.camera.imagePxPerScreenPx;
    const isRepeatedClick = this.lastClickPoint && getDistance(this.lastClickPoint, point) < tolerance;
    this.lastClickPoint = point;
    this.selectCell(candidates[isRepeatedClick ? (candidates.indexOf(this.selectedCell) + 1) % candidates.length : 0], true);
  }
}
