// The text around the panels: the status line, the legend, the selected cell's details and the metrics.
// Each build function returns an array of nodes and strings.

import { createHtml, formatCount } from "./dom.js";

const createLabelledValue = (label, value) => createHtml("span", {}, `${label} `, createHtml("b", {}, value));
const createLegendItem = (className, ...children) => createHtml("span", {}, createHtml("i", { class: `spc-swatch ${className}` }), ...children);
const createButton = (label, onclick) => createHtml("button", { class: "spc-link", onclick }, label);

const METRIC_LABELS = {
  ap50: "AP at IoU 0.5",
  ap70: "AP at IoU 0.7",
  dc: "Dice of matched cells",
  fno: "Fraction missed",
  fdo: "Fraction false",
  nucleus_f1: "Nucleus F1",
  point_recall: "Point recall",
  abnormal_recall: "Abnormal cell recall",
  point_precision: "Point precision",
};
const SCALE_SOURCE_LABELS = { given: "given", metadata: "from the file", pooled: "estimated from the whole upload", fallback: "assumed" };
const TOOL_HINTS = {
  select: "Click a cell to select it. Scroll to zoom, and drag to pan.",
  add: "Click a missed cell's nucleus to add the outline predicted there.",
  draw_cell: "Drag round a cell. To pan, hold Space or use the right button.",
  draw_nucleus: "Drag round a nucleus inside a cell. It replaces a nucleus that it touches.",
  redraw: "Drag from an outline, along the true edge, back to that outline. Where outlines meet, click the cell first.",
};

export function buildStatus(view, model) {
  const notes = view.predictionId
    ? [
        view.modelDigest !== model.digest && `by ${view.settings.model === model.name ? "an earlier version of " : ""}the model ${view.settings.model}`,
        !view.hasNuclei && "this model finds no nuclei",
        `scale ${SCALE_SOURCE_LABELS[view.scaleSource] ?? "estimated"}: a typical cell is ${Math.round(view.diameterPx)} px`,
      ]
    : [view.isCorrected && "not segmented yet"];
  notes.push(view.pixelSizeUm && `${+view.pixelSizeUm.toPrecision(3)} µm a pixel`, view.editCount && formatCount(view.editCount, "correction"));
  const hasCount = view.isCorrected || (view.predictionId && !view.error);
  return [
    createHtml("b", {}, hasCount ? formatCount(view.cells.length, "cell") : view.error ? "No result" : "Not segmented yet"),
    ...notes.map((note) => note && ` · ${note}`),
    view.error && createHtml("span", { class: "spc-warning error" }, view.error),
    ...view.warnings.map((warning) => createHtml("span", { class: "spc-warning" }, warning)),
  ].filter(Boolean);
}

export function buildLegend({ paNmsOnlyOutlines, nms, evaluation, suggestions, lowScoreNumbers, isCorrected }, submitEdit) {
  const count = paNmsOnlyOutlines && formatCount(paNmsOnlyOutlines.length, "cell");
  return [
    count && nms === "nms" && createLegendItem("nms-suppressed", `${count} that only PA-NMS would keep`),
    count && nms !== "nms" && createLegendItem("pa-nms-only", `${count} that only PA-NMS keeps`),
    isCorrected && !suggestions.length && !lowScoreNumbers.length && "These cells are fixed: the thresholds only suggest changes.",
    suggestions.length &&
      createLegendItem("suggestion", `${suggestions.length} suggested `, createButton("Add them", () => submitEdit({ kind: "add_suggestions" }))),
    lowScoreNumbers.length &&
      createLegendItem("low-score", `${lowScoreNumbers.length} below the threshold `, createButton("Delete them", () => submitEdit({ kind: "delete_low_scores" }))),
    evaluation && createLegendItem("false-negative", `${evaluation.falseNegatives.length} missed`),
    evaluation?.falsePositives && createLegendItem("false-positive", `${evaluation.falsePositives.length} false`),
  ].filter(Boolean);
}

export function buildCellDetails(cell, { nms }, tool, deleteNuclei) {
  if (!cell) return [TOOL_HINTS[tool]];
  const thresholdSource = nms === "nms" ? "" : cell.crowdDensity >= cell.nmsThreshold ? " (its crowd density)" : " (the NMS threshold)";
  const isExplained = tool === "select" && cell.score !== null && !cell.edited;
  return [
    createHtml("b", {}, `Cell ${cell.cell}${cell.edited ? ", edited" : ""}`),
    isExplained && createLabelledValue("Score", cell.score.toFixed(2)),
    isExplained && createLabelledValue("Crowd density", cell.crowdDensity.toFixed(2)),
    isExplained && createLabelledValue(`${nms.toUpperCase()} threshold used`, cell.nmsThreshold.toFixed(2) + thresholdSource),
    createHtml("span", {}, tool === "select" ? "Drag a vertex to move it." : TOOL_HINTS[tool]),
    cell.outlines.length > 1 && createButton(cell.outlines.length > 2 ? "Delete its nuclei" : "Delete its nucleus", deleteNuclei),
  ].filter(Boolean);
}

export function buildMetrics(title, metrics) {
  const names = Object.keys(METRIC_LABELS).filter((name) => name in metrics);
  return [
    createHtml("b", {}, `${title} (${formatCount(metrics.cells, "labelled cell")})`),
    ...names.map((name) => createLabelledValue(METRIC_LABELS[name], metrics[name].toFixed(3))),
    createLabelledValue("Unlabelled border cells ignored", `${metrics.ignored}`),
  ];
}

export function describeRetention({ workspace, needsLogin, limits }) {
  const retention = workspace
    ? `Your images and corrections are saved on this computer, in ${workspace}, until you delete them. Only a browser that has opened your private link sees them.`
    : (needsLogin ? "This is a temporary session. " : "This is a shared server. ") +
      "Only this browser sees your images. They are deleted within 35 minutes of closing this page or, if you corrected any, " +
      "8 hours after their last use, and when the server stops. Download your work to keep it, and drop the zip here to go on.";
  return `${retention} Limits: ${limits.file_mb} MB and ${limits.megapixels} megapixels a file, and ${limits.image_count} images.`;
}
