// An outline is a flat array x, y, x, y... in image pixels, and a point is [x, y].

export const getVertices = (outline) => Array.from({ length: outline.length / 2 }, (_, i) => outline.slice(2 * i, 2 * i + 2));
export const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const toPathData = (outlines) => outlines.map((outline) => `M${outline.join(" ")}Z`).join("");

// Left, top, right, bottom.
export function getBounds(outline) {
  const [xs, ys] = [0, 1].map((axis) => outline.filter((_, index) => index % 2 === axis));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

export function containsPoint(outline, [x, y]) {
  const vertices = getVertices(outline);
  const crossings = vertices.filter(([x0, y0], i) => {
    const [x1, y1] = vertices.at(i - 1);
    return y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
  });
  return crossings.length % 2 === 1;
}
