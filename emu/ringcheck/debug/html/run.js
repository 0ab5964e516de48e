// Draws the timeline of a run on a canvas. run_timeline.py makes the markup and the data.
"use strict";

const LABEL_WIDTH = 232, GROUP_WIDTH = 76, AXIS_HEIGHT = 22, ROW_HEIGHT = 18, GROUP_GAP = 6;
const MIN_SPAN_NS = 20;
const PALE_TONES = new Set(["wait"]);
const UNITS = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("tracks");
const pen = canvas.getContext("2d");
const runEnd = Math.max(data.end, MIN_SPAN_NS);
const view = { from: 0, to: runEnd, followed: null };

let height = AXIS_HEIGHT;
const tracks = data.tracks.map((track, index) => {
  const startsGroup = index === 0 || data.tracks[index - 1].group !== track.group;
  const top = height + (startsGroup ? GROUP_GAP : 0);
  height = top + ROW_HEIGHT;
  const entries = track.entries.map(([start, end, isMark, count, busy, tone, name, id, details]) => (
    { start, end, isMark, count, busy, tone: data.texts[tone], name: data.texts[name], id, details }));
  const peak = track.samples.reduce((most, [, value]) => Math.max(most, value), 1);
  return { ...track, entries, startsGroup, top, peak: track.unit === "%" ? 100 : peak };
});
canvas.style.height = `${height + 2}px`;

const plotWidth = () => Math.max(canvas.clientWidth - LABEL_WIDTH - 6, 1);
const number = (value) => value.toLocaleString("en");

// With as many digits as tell apart two times that differ by `step`.
function timeText(ns, step = ns / 100) {
  const [unit, size] = UNITS.find(([, size]) => ns >= size) ?? UNITS.at(-1);
  const digits = Math.max(Math.ceil(Math.log10(size / Math.max(step, 1)) - 1e-9), 0);
  return `${(ns / size).toFixed(digits)} ${unit}`;
}

// Drawing

function draw() {
  const width = canvas.clientWidth, ratio = window.devicePixelRatio;
  canvas.width = width * ratio;
  canvas.height = (height + 2) * ratio;
  pen.scale(ratio, ratio);
  pen.textBaseline = "middle";
  const style = getComputedStyle(canvas), colours = new Map();
  const colour = (name) =>
    colours.get(name) ?? colours.set(name, style.getPropertyValue(`--${name}`)).get(name);
  const scale = plotWidth() / (view.to - view.from);
  const frame = { width, colour, font: style.fontFamily, x: (ns) => LABEL_WIDTH + (ns - view.from) * scale };

  tracks.forEach((track) => drawLabel(track, frame));
  pen.beginPath();
  pen.rect(LABEL_WIDTH - 4, 0, width, height + 2);
  pen.clip();
  drawAxis(frame);
  for (const track of tracks) (track.unit ? drawCounter : drawEntries)(track, frame);
  const step = (view.to - view.from) / 100;
  byId("view").textContent = `${timeText(view.from, step)} to ${timeText(view.to, step)}`;
}

function drawLabel(track, { width, colour, font }) {
  const middle = track.top + ROW_HEIGHT / 2;
  if (track.startsGroup) {
    pen.fillStyle = colour("line");
    pen.fillRect(0, track.top - GROUP_GAP / 2, width, 1);
    pen.font = `600 12px ${font}`;
    pen.fillStyle = colour("text");
    pen.fillText(track.group, 0, middle, GROUP_WIDTH - 4);
  }
  pen.font = `11px ${font}`;
  pen.fillStyle = colour("muted");
  pen.fillText(fitted(track.name, LABEL_WIDTH - GROUP_WIDTH - 8), GROUP_WIDTH, middle);
}

function drawAxis({ colour, x, width }) {
  const rough = ((view.to - view.from) * 110) / plotWidth();
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough), 1);
  for (let ns = Math.ceil(view.from / step) * step; ns <= view.to; ns += step) {
    const label = ns ? timeText(ns, step) : "0";
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(ns)), 4, 1, height);
    pen.fillStyle = colour("muted");
    if (x(ns) + pen.measureText(label).width + 4 < width) pen.fillText(label, x(ns) + 4, 11);
  }
}

function drawEntries(track, { width, colour, x }) {
  const top = track.top + 1, tall = ROW_HEIGHT - 3;
  let coveredTo = -Infinity;
  for (const entry of track.entries) {
    if (entry.end < view.from || entry.start > view.to) continue;
    const left = Math.max(x(entry.start), LABEL_WIDTH), right = Math.min(x(entry.end), width);
    const isFollowed = view.followed !== null && entry.id === view.followed;
    const isAlarm = entry.tone === "fault" || entry.tone === "watchdog";
    if (right < coveredTo && !isFollowed && !isAlarm) continue;
    coveredTo = right + 0.5;
    const density = entry.count > 1 && !entry.isMark ? entry.busy / (entry.end - entry.start || 1) : 1;
    const emphasis = view.followed === null || isFollowed || isAlarm ? 1 : 0.25;
    pen.globalAlpha = emphasis * (0.35 + 0.65 * density);
    pen.fillStyle = colour(entry.tone);
    if (entry.isMark) {
      drawMark(left, right, top + tall / 2, isAlarm || entry.tone === "epoch" ? 6 : 3);
      continue;
    }
    const wide = right - left;
    pen.fillRect(left, top, Math.max(wide - (wide > 4 ? 1 : 0), 1), tall);
    if (wide > 24 && entry.count === 1) {
      pen.fillStyle = PALE_TONES.has(entry.tone) || emphasis < 1 ? colour("text") : "#fff";
      pen.fillText(fitted(entry.name, wide - 8), left + 4, top + tall / 2 + 0.5);
    }
  }
  pen.globalAlpha = 1;
  labelMarks(track, colour("muted"), x, width);
}

function drawMark(left, right, middle, radius) {
  pen.beginPath();
  pen.moveTo(left - radius, middle);
  pen.lineTo(left, middle - radius - 1);
  pen.lineTo(right, middle - radius - 1);
  pen.lineTo(right + radius, middle);
  pen.lineTo(right, middle + radius + 1);
  pen.lineTo(left, middle + radius + 1);
  pen.fill();
}

// A mark is named where there is room before the next.
function labelMarks(track, colour, x, width) {
  pen.fillStyle = colour;
  track.entries.forEach((entry, index) => {
    if (!entry.isMark || entry.count > 1 || entry.start < view.from) return;
    const left = x(entry.start) + 9, next = track.entries[index + 1];
    const room = Math.min(next ? x(next.start) - 8 : width, width) - left;
    if (room > 20) pen.fillText(fitted(entry.name, room), left, track.top + ROW_HEIGHT / 2);
  });
}

function drawCounter(track, { colour, x, width }) {
  const floor = track.top + ROW_HEIGHT - 2;
  pen.beginPath();
  track.samples.forEach(([start, value], index) => {
    const end = track.samples[index + 1]?.[0] ?? runEnd;
    if (end < view.from || start > view.to) return;
    const left = Math.max(x(start), LABEL_WIDTH), tall = ((ROW_HEIGHT - 3) * value) / track.peak;
    pen.rect(left, floor - tall, Math.max(Math.min(x(end), width) - left, 0.5), tall);
  });
  pen.globalAlpha = 0.3;
  pen.fillStyle = colour("epoch");
  pen.fill();
  pen.globalAlpha = 1;
  const scale = `0 to ${number(track.peak)} ${track.unit}`;
  pen.fillStyle = colour("muted");
  pen.fillText(scale, width - pen.measureText(scale).width - 10, track.top + ROW_HEIGHT / 2);
}

function fitted(text, room) {
  let length = text.length;
  const full = pen.measureText(text).width;
  if (full <= room) return text;
  length = Math.floor((length * room) / full);
  while (length > 0 && pen.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return length > 0 ? `${text.slice(0, length)}…` : "";
}

// Moving about

function show(from, to) {
  const span = Math.min(Math.max(to - from, MIN_SPAN_NS), runEnd);
  view.from = Math.min(Math.max((from + to - span) / 2, 0), runEnd - span);
  view.to = view.from + span;
  draw();
}

function zoom(factor, about = (view.from + view.to) / 2) {
  show(about - (about - view.from) * factor, about + (view.to - about) * factor);
}

function move(pixels) {
  const ns = (pixels * (view.to - view.from)) / plotWidth();
  show(view.from + ns, view.to + ns);
}

function fit(start, end) {
  const margin = end > start ? (end - start) / 10 : Math.min(runEnd / 20, 5000);
  show(start - margin, end + margin);
}

function follow(id) {
  view.followed = id;
  byId("follow").value = id ?? "";
  draw();
}

const timeAt = (event) =>
  view.from + ((event.offsetX - LABEL_WIDTH) * (view.to - view.from)) / plotWidth();

// What is under the pointer: its lines of text, and its entry unless it is a counter.
function pointedAt(event) {
  const track = tracks.find(({ top }) => event.offsetY >= top && event.offsetY < top + ROW_HEIGHT);
  if (!track || event.offsetX < LABEL_WIDTH - 4) return null;
  const ns = timeAt(event);
  if (track.unit) {
    const sample = track.samples.findLast(([start]) => start <= ns);
    return sample ? { lines: [`${track.name}: ${number(sample[1])} ${track.unit}`] } : null;
  }
  let entry = null, least = (5 * (view.to - view.from)) / plotWidth();
  for (const each of track.entries) {
    const distance = Math.max(each.start - ns, ns - each.end, 0);
    if (distance <= least) [entry, least] = [each, distance];
  }
  return entry && { entry, lines: describe(entry) };
}

function describe(entry) {
  const at = `at ${timeText(entry.start, 1)}`;
  return [
    entry.count > 1 ? `${number(entry.count)} merged, such as ${entry.name}` : entry.name,
    entry.isMark ? at : `${timeText(entry.busy)} ${at}`,
    ...(entry.id === null ? [] : [`correlation ID: ${entry.id}`]),
    ...entry.details.map((index) => data.texts[index]),
  ];
}

let drag = null;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, distance: 0 };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", (event) => {
  const tip = byId("tip"), found = drag ? null : pointedAt(event);
  tip.hidden = !found;
  if (found) {
    tip.textContent = found.lines.join("\n");
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  } else if (drag) {
    move(drag.x - event.clientX);
    drag = { x: event.clientX, distance: drag.distance + Math.abs(drag.x - event.clientX) };
  }
});
canvas.addEventListener("pointerup", (event) => {
  if (drag?.distance < 4) {
    const found = pointedAt(event);
    follow(found?.entry?.id ?? null);
    if (found) byId("picked").textContent = found.lines.join(" · ");
  }
  drag = null;
});
canvas.addEventListener("pointercancel", () => (drag = null));
canvas.addEventListener("pointerleave", () => (byId("tip").hidden = true));
canvas.addEventListener("dblclick", (event) => {
  const entry = pointedAt(event)?.entry;
  if (entry) fit(entry.start, entry.end);
});
canvas.addEventListener("wheel", (event) => {
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 250), timeAt(event));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(event.deltaX);
  else return;
  event.preventDefault();
}, { passive: false });
canvas.addEventListener("keydown", (event) => {
  const actions = { w: () => zoom(0.7), s: () => zoom(1 / 0.7), a: () => move(-80), d: () => move(80) };
  if (!event.ctrlKey && !event.metaKey) actions[event.key]?.();
});

byId("zoom-in").addEventListener("click", () => zoom(0.5));
byId("zoom-out").addEventListener("click", () => zoom(2));
byId("zoom-all").addEventListener("click", () => show(0, runEnd));
byId("follow").addEventListener("change", ({ target }) => {
  follow(target.value.trim() && Number.isInteger(+target.value) ? +target.value : null);
  const own = tracks.flatMap(({ entries }) => entries.filter(({ id }) => id !== null && id === view.followed));
  if (own.length) fit(Math.min(...own.map(({ start }) => start)), Math.max(...own.map(({ end }) => end)));
});
for (const link of document.querySelectorAll("a[data-from]")) {
  link.addEventListener("click", () => {
    follow("id" in link.dataset ? +link.dataset.id : null);
    fit(+link.dataset.from, +link.dataset.to);
  });
}
new ResizeObserver(draw).observe(canvas.parentElement);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
