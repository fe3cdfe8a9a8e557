// Draws on a 2D canvas with its own depth buffer, so the page also works where WebGL does not.
"use strict";

const NEAREST = 0.05;
const FOCAL = 1.15; // as a share of the canvas's shorter side
const BACKGROUND = 0xff1e1a18;
const CAPTION_HEIGHT = 20;

const element = (selector) => document.querySelector(selector);
const decode = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const along = (start, direction, distance) => start.map((value, axis) => value + direction[axis] * distance);

const scene = JSON.parse(element("#scene").textContent);
const points = new Float32Array(decode(scene.points).buffer);
const colors = decode(scene.colors);
const canvas = element("canvas");
const context = canvas.getContext("2d");
const bounds = findBounds();
let view;
let pendingDraw;
let pointedAt;

function findBounds() {
  const ranges = [0, 1, 2].map((axis) => {
    const values = points.filter((_, index) => index % 48 === axis).sort();
    const ends = [0.01, 0.99].map((share) => values[Math.floor(share * values.length)] ?? 0);
    const all = ends.concat(scene.boxes.flatMap((box) => box.corners.map((corner) => corner[axis])));
    return [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))];
  });
  const radius = Math.max(0.5, Math.hypot(...ranges.map(([low, high]) => high - low)) / 2);
  return { middle: ranges.map(([low, high]) => (low + high) / 2), radius };
}

function lookDown(pitch) {
  view = { target: bounds.middle, distance: 1.8 * bounds.radius, heading: 0, pitch };
  // Backs away until every box is in view, with a margin.
  const { right, down, forward } = camera();
  for (const corner of scene.boxes.flatMap((box) => box.corners)) {
    const [x, y, z] = [right, down, forward].map((axis) => dot(along(corner, view.target, -1), axis));
    view.distance = Math.max(view.distance, 2.1 * FOCAL * Math.max(Math.abs(x), Math.abs(y)) - z);
  }
  redraw();
}

function camera() {
  const { heading, pitch } = view;
  const [x, y] = [Math.sin(heading), Math.cos(heading)];
  const forward = [x * Math.cos(pitch), y * Math.cos(pitch), -Math.sin(pitch)];
  const down = [-x * Math.sin(pitch), -y * Math.sin(pitch), -Math.cos(pitch)];
  const focal = FOCAL * Math.min(canvas.width, canvas.height);
  return { right: [y, -x, 0], down, forward, eye: along(view.target, forward, -view.distance), focal };
}

function drawPoints({ right, down, forward, eye, focal }) {
  const { width, height } = canvas;
  const image = context.createImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer).fill(BACKGROUND);
  const depths = new Float32Array(width * height).fill(Infinity);
  const dotSize = (focal * bounds.radius * 2.5) / Math.sqrt(points.length / 3 + 1e4);
  const point = [0, 0, 0];
  for (let index = 0; index < points.length; index += 3) {
    for (let axis = 0; axis < 3; axis++) point[axis] = points[index + axis] - eye[axis];
    const depth = dot(point, forward);
    if (depth < NEAREST) continue;
    const size = Math.min(6, Math.ceil(dotSize / depth));
    const left = Math.round((width - size) / 2 + (focal * dot(point, right)) / depth);
    const top = Math.round((height - size) / 2 + (focal * dot(point, down)) / depth);
    if (left < 0 || top < 0 || left + size > width || top + size > height) continue;
    const color = 0xff000000 | (colors[index + 2] << 16) | (colors[index + 1] << 8) | colors[index];
    for (let row = top; row < top + size; row++) {
      for (let at = row * width + left, end = at + size; at < end; at++) {
        if (depth < depths[at]) {
          depths[at] = depth;
          pixels[at] = color;
        }
      }
    }
  }
  context.putImageData(image, 0, 0);
}

// Gives the pixels of the ends that were drawn.
function drawLines(vertices, edges, color, lineWidth, { right, down, forward, eye, focal }) {
  const corners = vertices.map((corner) => [right, down, forward].map((axis) => dot(along(corner, eye, -1), axis)));
  const ends = [];
  context.beginPath();
  for (const edge of edges) {
    let [far, near] = edge.map((index) => corners[index]).sort((a, b) => b[2] - a[2]);
    if (far[2] <= NEAREST) continue;
    if (near[2] < NEAREST) near = along(far, along(near, far, -1), (far[2] - NEAREST) / (far[2] - near[2]));
    const [from, to] = [far, near].map(([x, y, z]) => [canvas.width / 2 + (focal * x) / z, canvas.height / 2 + (focal * y) / z]);
    context.moveTo(...from);
    context.lineTo(...to);
    ends.push(from, to);
  }
  Object.assign(context, { strokeStyle: color, lineWidth });
  context.stroke();
  return ends;
}

// Takes the highest corner that has room. With none, the list beside the view still names the box.
function drawCaption(box, ends, taken) {
  const text = `${box.label} ${box.score.toFixed(2)}`;
  context.font = "14px system-ui, sans-serif";
  const width = Math.min(context.measureText(text).width, 300) + 8;
  const isFree = ([x, y]) =>
    x >= 0 && x + width <= canvas.width && y >= CAPTION_HEIGHT && y <= canvas.height &&
    taken.every(([left, bottom, span]) => x > left + span || x + width < left || Math.abs(y - bottom) > CAPTION_HEIGHT);
  const place = ends.sort((a, b) => a[1] - b[1]).find(isFree);
  if (!place) return;
  const [x, y] = place;
  taken.push([x, y, width]);
  context.fillStyle = box.color;
  context.fillRect(x, y - CAPTION_HEIGHT, width, CAPTION_HEIGHT);
  context.fillStyle = "black";
  context.fillText(text, x + 4, y - 5, 300);
}

function spanInView(ends) {
  const inside = ends.filter(([x, y]) => x >= 0 && x <= canvas.width && y >= 0 && y <= canvas.height);
  return Math.max(0, ...inside.map(([x, y]) => Math.hypot(x - inside[0][0], y - inside[0][1])));
}

function draw() {
  canvas.width = Math.max(1, canvas.clientWidth);
  canvas.height = Math.max(1, canvas.clientHeight);
  const threshold = element("#threshold").valueAsNumber;
  for (const box of scene.boxes) box.row.hidden = box.score < threshold || !kinds.get(box.kind).checked;
  const shown = scene.boxes.filter((box) => !box.row.hidden && box.checkbox.checked);
  element("#summary").textContent = `${shown.length} of ${scene.boxes.length} boxes, score from ${threshold.toFixed(2)}`;
  const lens = camera();
  drawPoints(lens);
  const taken = [];
  drawLines(scene.path, scene.path.slice(1).map((_, index) => [index, index + 1]), "white", 2, lens);
  // In a crowd only the boxes that look largest are named, so zooming in names others.
  const lineWidth = (box) => (box === pointedAt ? 4 : shown.length > scene.crowded ? 1 : 2);
  const outlines = shown.map((box) => ({ box, ends: drawLines(box.corners, scene.edges, box.color, lineWidth(box), lens) }));
  const rank = ({ box, ends }) => (box === pointedAt ? Number.MAX_VALUE : spanInView(ends));
  outlines.sort((a, b) => rank(b) - rank(a));
  for (const { box, ends } of outlines.slice(0, scene.crowded)) drawCaption(box, ends, taken);
}

function redraw() {
  cancelAnimationFrame(pendingDraw);
  pendingDraw = requestAnimationFrame(draw);
}

function drag(x, y, moves) {
  if (moves) {
    const { right, down, focal } = camera();
    view.target = along(along(view.target, right, (-x * view.distance) / focal), down, (-y * view.distance) / focal);
  } else {
    view.heading += x / 200;
    view.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, view.pitch + y / 200));
  }
  redraw();
}

// Names only ever reach the page as textContent.
const append = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));

document.title = element("h1").textContent = scene.title;
for (const note of scene.notes) append(element("#notes"), "li", { textContent: note });
const kinds = new Map();
for (const kind of [...new Set(scene.boxes.map((box) => box.kind))].sort()) {
  const own = scene.boxes.filter((box) => box.kind === kind);
  const label = append(element("#kinds"), "label");
  kinds.set(kind, append(label, "input", { type: "checkbox", checked: true, oninput: redraw }));
  kinds.get(kind).style.accentColor = own[0].color;
  append(label, "span", { textContent: ` ${own.length} ${kind}` });
}
element("#kinds").hidden = scene.boxes.length <= scene.crowded;
const pointAt = (box) => () => {
  pointedAt = box;
  redraw();
};
for (const box of scene.boxes) {
  box.row = append(element("#boxes"), "li", { onpointerenter: pointAt(box), onpointerleave: pointAt(undefined) });
  const label = append(box.row, "label");
  box.checkbox = append(label, "input", { type: "checkbox", checked: true, oninput: redraw });
  box.checkbox.style.accentColor = box.color;
  append(label, "span", { textContent: ` ${box.label} ${box.score.toFixed(2)}` });
  append(label, "small", { textContent: `${box.size.map((metres) => metres.toFixed(2)).join(" × ")} m` });
}

let pointer;
canvas.onpointerdown = (event) => (pointer = event);
window.onpointerup = window.onpointercancel = () => (pointer = undefined);
window.onpointermove = (event) => {
  if (event.pointerId !== pointer?.pointerId) return;
  drag(event.clientX - pointer.clientX, event.clientY - pointer.clientY, event.shiftKey || event.buttons > 1);
  pointer = event;
};
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onwheel = (event) => {
  event.preventDefault();
  view.distance *= Math.exp(Math.max(-0.2, Math.min(0.2, event.deltaY / 600)));
  redraw();
};
canvas.onkeydown = (event) => {
  const step = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
  if (step) drag(...step, event.shiftKey);
};
element("#front").onclick = () => lookDown(0.35);
element("#above").onclick = () => lookDown(Math.PI / 2);
element("#threshold").oninput = window.onresize = redraw;
lookDown(scene.path.length ? 1 : 0.35);
draw();
