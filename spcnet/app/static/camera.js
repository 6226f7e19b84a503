// One viewBox shared by the three panels: wheel or pinch to zoom, drag to pan.
// `onPress` may return { onDrag, onDrop, onCancel } to handle a drag with the main button instead of panning.

const MAX_ZOOM = 60;
const CELL_VIEW_FACTOR = 3;
export const CLICK_TOLERANCE_PX = 4;

export class Camera {
  constructor(viewports, { onClick, onViewChange, onPress }) {
    Object.assign(this, { viewports, onClick, onViewChange, onPress });
    Object.assign(this, { pointers: new Map(), imageSize: [1, 1], viewBox: [0, 0, 1, 1] });
    for (const viewport of viewports) {
      viewport.addEventListener("wheel", (event) => this.handleWheel(viewport, event), { passive: false });
      viewport.addEventListener("pointerdown", (event) => this.handlePointerDown(viewport, event));
      viewport.addEventListener("pointermove", (event) => this.handlePointerMove(viewport, event));
      viewport.addEventListener("pointerup", (event) => this.handlePointerUp(viewport, event));
      viewport.addEventListener("pointercancel", (event) => {
        this.pointers.delete(event.pointerId);
        this.cancelDrag();
      });
      viewport.addEventListener("contextmenu", (event) => event.preventDefault());
    }
    new ResizeObserver(() => this.setViewBox(...this.viewBox)).observe(viewports.at(-1));
  }

  get imagePxPerScreenPx() {
    return 1 / (this.viewports.at(-1).getScreenCTM()?.a || 1);
  }

  toImagePoint(viewport, { clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(viewport.getScreenCTM().inverse());
    return [x, y];
  }

  // `imageSize` is [width, height].
  fitImage(imageSize = this.imageSize) {
    this.imageSize = imageSize;
    this.setViewBox(0, 0, ...imageSize);
  }

  setViewBox(x, y, width, height) {
    const clamp = (value, max) => Math.max(0, Math.min(value, max));
    this.viewBox = [clamp(x, this.imageSize[0] - width), clamp(y, this.imageSize[1] - height), width, height];
    for (const viewport of this.viewports) {
      viewport.setAttribute("viewBox", this.viewBox.join(" "));
      viewport.classList.toggle("zoomed", width < this.imageSize[0]);
    }
    this.onViewChange();
  }

  // `anchor` is the image point that stays fixed on screen. The default is the centre of the view.
  zoomBy(factor, anchor) {
    const [x, y, width, height] = this.viewBox;
    const [anchorX, anchorY] = anchor ?? [x + width / 2, y + height / 2];
    const visibleFraction = Math.min(1, Math.max(1 / MAX_ZOOM, width / this.imageSize[0] / factor));
    const ratio = (visibleFraction * this.imageSize[0]) / width;
    const size = this.imageSize.map((side) => side * visibleFraction);
    this.setViewBox(anchorX + (x - anchorX) * ratio, anchorY + (y - anchorY) * ratio, ...size);
  }

  zoomToBox([left, top, right, bottom]) {
    const [imageWidth, imageHeight] = this.imageSize;
    const boxFraction = Math.max((right - left) / imageWidth, (bottom - top) / imageHeight);
    const visibleFraction = Math.min(1, Math.max(1 / MAX_ZOOM, CELL_VIEW_FACTOR * boxFraction));
    const [width, height] = [imageWidth * visibleFraction, imageHeight * visibleFraction];
    this.setViewBox((left + right - width) / 2, (top + bottom - height) / 2, width, height);
  }

  cancelDrag() {
    this.dragHandler?.onCancel();
    this.dragHandler = null;
  }

  handleWheel(viewport, event) {
    if (event.deltaY > 0 && this.viewBox[2] >= this.imageSize[0]) return; // Fully zoomed out: let the page scroll.
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoomBy(Math.exp(-deltaPx * (event.ctrlKey ? 0.01 : 0.003)), this.toImagePoint(viewport, event));
  }

  handlePointerDown(viewport, event) {
    if (event.button === 1) event.preventDefault(); // The middle button would start the browser's autoscroll.
    this.cancelDrag();
    viewport.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, event);
    const isPanOnly = this.pointers.size > 1 || event.button !== 0;
    this.dragDistancePx = isPanOnly ? Infinity : 0;
    this.dragHandler = isPanOnly ? null : this.onPress(viewport, this.toImagePoint(viewport, event));
  }

  handlePointerMove(viewport, event) {
    const previous = this.pointers.get(event.pointerId);
    if (!previous) return;
    const getScreenDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const other = [...this.pointers.values()].find((pointer) => pointer !== previous);
    this.pointers.set(event.pointerId, event);
    this.dragDistancePx += getScreenDistance(event, previous);
    if (other) {
      const factor = getScreenDistance(event, other) / getScreenDistance(previous, other);
      return this.zoomBy(factor, this.toImagePoint(viewport, other));
    }
    const [from, to] = [this.toImagePoint(viewport, previous), this.toImagePoint(viewport, event)];
    if (this.dragHandler) return this.dragHandler.onDrag(to);
    const [x, y, width, height] = this.viewBox;
    this.setViewBox(x + from[0] - to[0], y + from[1] - to[1], width, height);
  }

  handlePointerUp(viewport, event) {
    if (!this.pointers.delete(event.pointerId)) return;
    const point = this.toImagePoint(viewport, event);
    if (this.dragDistancePx <= CLICK_TOLERANCE_PX) {
      this.cancelDrag();
      this.onClick(point);
    } else {
      this.dragHandler?.onDrop(point);
      this.dragHandler = null;
    }
  }
}
