// The histogram, and the gallery of cells in descending order of N/C ratio.

import { createHtml, createSvg } from "./dom.js";
import { getBounds, toPathData } from "./geometry.js";

const BIN_COUNT = 20;
const MAX_GALLERY_CELLS = 24;
const THUMBNAIL_PX = 128;

export function renderHistogram(chart, cells, { key, name }) {
  const values = cells.map((cell) => cell[key]).filter((value) => value !== null);
  const maxValue = values.reduce((a, b) => Math.max(a, b), 0) || 1;
  const step = 10 ** Math.floor(Math.log10(maxValue / 2));
  const axisMax = Math.ceil(maxValue / step) * step;
  const counts = new Array(BIN_COUNT).fill(0);
  for (const value of values) counts[Math.min(BIN_COUNT - 1, Math.floor((value / axisMax) * BIN_COUNT))] += 1;
  const maxCount = Math.max(...counts, 1);
  const getBinEdge = (bin) => +((axisMax * bin) / BIN_COUNT).toPrecision(3);
  const createLabel = (x, y, anchor, text) => createSvg("text", { x, y, "text-anchor": anchor }, text);
  const bars = counts.map((count, bin) => {
    const height = (88 * count) / maxCount;
    const tooltip = createSvg("title", {}, `${count} from ${getBinEdge(bin)} to ${getBinEdge(bin + 1)}`);
    return createSvg("rect", { x: 40 + bin * 17, y: 96 - height, width: 16, height }, tooltip);
  });
  chart.setAttribute("aria-label", `${name} of ${values.length} cells`);
  chart.replaceChildren(
    ...bars,
    createSvg("path", { d: "M39 6V96.5H380" }),
    createLabel(34, 15, "end", `${maxCount}`),
    createLabel(34, 55, "end", "cells"),
    ...[0, BIN_COUNT / 2, BIN_COUNT].map((bin) => createLabel(40 + bin * 17, 109, "middle", `${getBinEdge(bin)}`)),
  );
}

function createThumbnail(cell, preview, [height, width]) {
  const canvas = createHtml("canvas", { width: THUMBNAIL_PX, height: THUMBNAIL_PX });
  const [left, top, right, bottom] = getBounds(cell.outlines[0]);
  const scale = THUMBNAIL_PX / (1.25 * Math.max(right - left, bottom - top));
  const context = canvas.getContext("2d");
  context.translate(THUMBNAIL_PX / 2, THUMBNAIL_PX / 2);
  context.scale(scale, scale);
  context.translate(-(left + right) / 2, -(top + bottom) / 2);
  context.drawImage(preview, 0, 0, width, height);
  Object.assign(context, { strokeStyle: cell.colour, lineWidth: 2 / scale });
  context.stroke(new Path2D(toPathData(cell.outlines)));
  return canvas;
}

export function renderGallery(gallery, { cells, shape }, preview, onSelect) {
  const sortedCells = cells.filter((cell) => cell.nc_ratio !== null).sort((a, b) => b.nc_ratio - a.nc_ratio);
  gallery.replaceChildren(
    ...sortedCells.slice(0, MAX_GALLERY_CELLS).map((cell) =>
      createHtml(
        "button",
        { title: `Cell ${cell.cell}`, onclick: () => onSelect(cell) },
        createThumbnail(cell, preview, shape),
        cell.nc_ratio.toFixed(2),
      ),
    ),
  );
}
