// The skeleton over the chosen picture, with a handle on each keypoint.

import { element } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const inside = (share) => Number(Math.min(1, Math.max(0, share)).toFixed(4));

/** `pose` with the keypoint `name`, or with `all` of them, moved by shares of the side. */
function moved(pose, name, all, [dx, dy]) {
  const keypoints = Object.entries(pose.keypoints).map(([key, point]) => [
    key,
    point && (all || key === name) ? [inside(point[0] + dx), inside(point[1] + dy)] : point,
  ]);
  return { ...pose, keypoints: Object.fromEntries(keypoints) };
}

export class PoseEditor {
  /** Whether a drag or a key press has moved the pose, and is not over. */
  moving = false;
  #pose = null;
  #grip = null;

  /** `onMove(pose)` follows every movement, and `onRelease()` the last one. */
  constructor(root, skeleton, { onMove, onRelease }) {
    Object.assign(this, { root, bones: skeleton.bones, onMove, onRelease });
    const svg = document.createElementNS(SVG, "svg");
    svg.setAttribute("viewBox", "0 0 1 1");
    this.paths = [0, 1].map(() => svg.appendChild(document.createElementNS(SVG, "path")));
    this.handles = new Map(skeleton.keypoints.map((name) => [name, this.#handle(name)]));
    root.append(svg, ...this.handles.values());
    root.onpointerdown = (event) => this.#press(event);
    root.onpointermove = (event) => this.#follow(event);
    root.onpointerleave = () => this.#mark(null);
    root.onlostpointercapture = () => this.#release();
  }

  show(pose) {
    this.#pose = pose;
    for (const [name, handle] of this.handles) {
      const point = this.#place(name);
      handle.hidden = !point;
      if (!point) continue;
      Object.assign(handle.style, { left: `${100 * point[0]}%`, top: `${100 * point[1]}%` });
      handle.style.setProperty("--x", point[0]);
    }
    const bones = this.bones.map((ends) => ends.map((name) => this.#place(name)));
    const lines = bones.filter(([from, to]) => from && to).map(([from, to]) => `M${from}L${to}`);
    for (const path of this.paths) path.setAttribute("d", lines.join(""));
  }

  /** Where a keypoint's handle is, if it is visible. A pose from the address may hold anything. */
  #place(name) {
    const point = this.#pose?.keypoints?.[name];
    return Array.isArray(point) && point.length === 2 ? point.map(inside) : null;
  }

  #handle(name) {
    const handle = element("button", { type: "button", ariaLabel: name });
    handle.onkeydown = (event) => {
      if (!ARROWS[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#move(this.#pose, name, event, ARROWS[event.key].map((sign) => sign * STEP));
    };
    handle.onkeyup = handle.onblur = () => this.#grip || this.#release();
    return handle;
  }

  #pointer(event) {
    const box = this.root.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  }

  /** The keypoint under the pointer. Handles overlap on the head, so the nearest one wins. */
  #under(event) {
    if (!event.target.closest("button")) return null;
    const [x, y] = this.#pointer(event);
    const distance = (name) => Math.hypot(this.#place(name)[0] - x, this.#place(name)[1] - y);
    const visible = [...this.handles.keys()].filter((name) => this.#place(name));
    return visible.sort((a, b) => distance(a) - distance(b))[0];
  }

  #mark(near) {
    for (const [name, handle] of this.handles) handle.classList.toggle("near", name === near);
  }

  #press(event) {
    const name = this.#under(event);
    if (!name || event.button !== 0 || !event.isPrimary) return;
    event.preventDefault();
    this.#grip = { name, pose: this.#pose, start: this.#pointer(event) };
    this.handles.get(name).focus({ preventScroll: true, focusVisible: false });
    this.root.setPointerCapture(event.pointerId);
    this.#mark(name);
  }

  #follow(event) {
    if (!event.isPrimary) return;
    if (!this.#grip) return this.#mark(this.#under(event));
    const { name, pose, start } = this.#grip;
    const shift = this.#pointer(event).map((share, axis) => share - start[axis]);
    if (this.moving || shift.some(Boolean)) this.#move(pose, name, event, shift);
  }

  #move(pose, name, event, shift) {
    this.moving = true;
    this.onMove(moved(pose, name, event.shiftKey, shift));
  }

  #release() {
    const changed = this.moving;
    [this.#grip, this.moving] = [null, false];
    if (changed) this.onRelease();
  }
}
