// The probability, distance and outline panels.

import { Camera } from "./camera.js";
import { createSvg, getElement, root, updateElement } from "./dom.js";
import { getDistance, getVertices, toPathData } from "./geometry.js";

// These three are in screen pixels.
const HANDLE_HIT_RADIUS_PX = 8;
const MIN_HANDLE_SPACING_PX = 3;
const STROKE_SPACING_PX = 2;
const MAX_STROKE_LENGTH = 5000;

const createPaths = (outlines, className) =>
  (outlines ?? []).map((outline) => createSvg("path", { class: className, d: toPathData([outline]) }));

export class Panels {
  // `onPress` is called for the outline panel only. It may return `startStroke` or `startVertexDrag`'s result.
  constructor({ onClick, onPress, onViewChange }) {
    this.panels = {};
    this.handles = [];
    for (const figure of root.querySelectorAll("[data-panel]")) {
      const image = createSvg("image", { preserveAspectRatio: "none" });
      const [highlightLayer, cellLayer, selectionLayer, pendingLayer] = [0, 1, 2, 3].map(() => createSvg("g"));
      const viewport = figure.querySelector(".spc-viewport");
      viewport.append(image, highlightLayer, cellLayer, selectionLayer, pendingLayer);
      this.panels[figure.dataset.panel] = { figure, viewport, image, highlightLayer, cellLayer, selectionLayer, pendingLayer };
    }
    const viewports = Object.values(this.panels).map((panel) => panel.viewport);
    this.camera = new Camera(viewports, {
      onClick,
      onViewChange: () => {
        this.resizeHandles();
        onViewChange();
      },
      onPress: (viewport, point) => (viewport === this.panels.outlines.viewport ? onPress(point) : null),
    });
  }

  setImage([height, width], url, viewBox) {
    for (const { viewport, image } of Object.values(this.panels)) {
      updateElement(image, { width, height });
      viewport.style.aspectRatio = Math.min(Math.max(width / height, 0.8), 3);
    }
    this.panels.outlines.image.setAttribute("href", url);
    this.camera.cancelDrag();
    this.camera.fitImage([width, height]);
    if (viewBox) this.camera.setViewBox(...viewBox);
  }

  // A missing `map` blanks the panel.
  setMap(panelName, map) {
    const { figure, image } = this.panels[panelName];
    figure.querySelector(".spc-colour-bar").style.visibility = image.style.visibility = map ? "" : "hidden";
    if (!map) return;
    image.setAttribute("href", map.url);
    figure.querySelector(".spc-colour-bar i").style.background = `linear-gradient(90deg, ${map.colourStops})`;
    figure.querySelector(".spc-colour-bar :last-child").textContent = `${+map.maxValue.toPrecision(3)} ${map.unit ?? ""}`;
  }

  // A null `rayIndex` stands for the mean of all rays.
  setRayIcon(rayIndex, rayCount) {
    const createArrow = (index, d) => createSvg("path", { d, transform: `rotate(${(360 * index) / rayCount})` });
    const createStar = () => Array.from({ length: 8 }, (_, i) => createArrow((i * rayCount) / 8, "M3 0H10"));
    const icon = getElement("ray-icon");
    icon.replaceChildren(...(rayIndex === null ? createStar() : [createArrow(rayIndex, "M-10 0H10M4 -5L10 0L4 5")]));
    icon.setAttribute("aria-label", rayIndex === null ? "All directions" : `Direction of ray ${rayIndex}`);
  }

  setCells(cells, { paNmsOnlyOutlines, nms, evaluation, suggestions, lowScoreNumbers }) {
    const lowScores = new Set(lowScoreNumbers);
    this.panels.outlines.highlightLayer.replaceChildren(
      ...createPaths(paNmsOnlyOutlines, nms === "nms" ? "spc-nms-suppressed" : "spc-pa-nms-only"),
      ...createPaths(suggestions, "spc-suggestion"),
      ...createPaths(evaluation?.falseNegatives, "spc-false-negative"),
      ...createPaths(evaluation?.falsePositives, "spc-false-positive"),
    );
    const fragment = document.createDocumentFragment();
    for (const cell of cells) {
      const className = `spc-cell${cell.edited ? " edited" : ""}${lowScores.has(cell.cell) ? " low-score" : ""}`;
      fragment.append(createSvg("path", { class: className, stroke: cell.colour, d: toPathData(cell.outlines) }));
    }
    this.panels.outlines.cellLayer.replaceChildren(fragment);
  }

  // Marks the edits that the outlines do not show yet.
  setPendingEdits(edits) {
    const toPath = ({ kind, stroke, point }) => (stroke ? `M${stroke.flat().join(" ")}${kind === "redraw" ? "" : "Z"}` : `M${point}h0`);
    const visibleEdits = edits.filter((edit) => edit.stroke || edit.point);
    this.panels.outlines.pendingLayer.replaceChildren(
      ...visibleEdits.map((edit) => createSvg("path", { class: `spc-pending${edit.point ? " point" : ""}`, d: toPath(edit) })),
    );
  }

  // Rays and vertex handles would hide the cell's edge while drawing, so they need `hasHandles`.
  selectCell(cell, { rayIndex, rayCount, hasHandles }) {
    for (const { selectionLayer } of Object.values(this.panels)) selectionLayer.replaceChildren();
    Object.assign(this, { selectedCell: cell, handles: [] });
    if (!cell) return;
    const vertices = getVertices(cell.outlines[0]);
    const ends = hasHandles && !cell.edited && vertices.length === rayCount ? vertices : [];
    const rayEnds = { probability: [], distance: ends.filter((_, index) => index === rayIndex), outlines: ends };
    for (const [name, { selectionLayer }] of Object.entries(this.panels)) {
      selectionLayer.append(
        createSvg("path", { class: "spc-rays", d: rayEnds[name].map((end) => `M${cell.centre}L${end}`).join("") }),
        ...["spc-selected-halo", "spc-selected"].map((name) => createSvg("path", { class: name, d: toPathData(cell.outlines) })),
      );
    }
    if (!hasHandles) return;
    this.handles = cell.outlines.map(getVertices).flatMap((points, outlineIndex) => {
      const spacing = points.reduce((sum, point, i) => sum + getDistance(point, points.at(i - 1)), 0) / points.length;
      const createCircle = ([cx, cy]) => createSvg("circle", { class: "spc-handle", cx, cy });
      return points.map((point, vertexIndex) => ({ outlineIndex, vertexIndex, point, spacing, circle: createCircle(point) }));
    });
    this.panels.outlines.selectionLayer.append(...this.handles.map((handle) => handle.circle));
    this.resizeHandles();
  }

  // Handles keep their size on screen, and shrink where they would overlap.
  resizeHandles() {
    if (!this.handles.length) return;
    const screenPx = this.camera.imagePxPerScreenPx;
    for (const { circle, spacing } of this.handles) {
      circle.setAttribute("r", spacing < MIN_HANDLE_SPACING_PX * screenPx ? 0 : Math.min(5 * screenPx, spacing / 3));
    }
  }

  // Returns the camera's drag handler for the handle nearest to `point`, or null if none is in range.
  startVertexDrag(point, onMove) {
    const [nearest] = this.handles.toSorted((a, b) => getDistance(a.point, point) - getDistance(b.point, point));
    const screenPx = this.camera.imagePxPerScreenPx;
    if (!nearest || nearest.spacing < MIN_HANDLE_SPACING_PX * screenPx) return null;
    if (getDistance(nearest.point, point) > Math.min(HANDLE_HIT_RADIUS_PX * screenPx, nearest.spacing)) return null;
    const { outlineIndex, vertexIndex, circle } = nearest;
    const [cell, outlines] = [this.selectedCell, structuredClone(this.selectedCell.outlines)];
    const moveVertex = ([cx, cy]) => {
      outlines[outlineIndex].splice(2 * vertexIndex, 2, cx, cy);
      updateElement(circle, { cx, cy });
      for (const path of this.panels.outlines.selectionLayer.querySelectorAll("[class^=spc-selected]")) path.setAttribute("d", toPathData(outlines));
    };
    return {
      onDrag: moveVertex,
      onCancel: () => moveVertex(nearest.point),
      onDrop: (target) => onMove(cell, { outline_index: outlineIndex, vertex_index: vertexIndex, point: target }),
    };
  }

  // Returns the camera's drag handler for a freehand stroke.
  startStroke(start, onStroke) {
    const [stroke, path] = [[start], createSvg("path", { class: "spc-stroke" })];
    const spacing = STROKE_SPACING_PX * this.camera.imagePxPerScreenPx;
    this.panels.outlines.viewport.append(path);
    return {
      onDrag: (point) => {
        if (getDistance(point, stroke.at(-1)) < spacing || stroke.length + 1 >= MAX_STROKE_LENGTH) return;
        stroke.push(point);
        path.setAttribute("d", `M${stroke.flat().join(" ")}`);
      },
      onCancel: () => path.remove(),
      onDrop: (end) => {
        path.remove();
        onStroke([...stroke, end].map((point) => point.map((value) => +value.toFixed(2))));
      },
    };
  }
}
