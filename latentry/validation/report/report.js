"use strict";
// Users' text reaches the page only as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const thumbnails = data.thumbnails && new Map(Object.entries(data.thumbnails));
const PAGE_SIZE = 12;
const GREY = "#b6bcc6";
const CONTROL = /[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const number = (value) => value.toLocaleString("en");
const words = (name) => name.replaceAll("_", " ");
const printable = (text) =>
  text.replace(CONTROL, (match) => "\\u" + match.charCodeAt(0).toString(16).padStart(4, "0"));

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean).map((c) => (typeof c === "string" ? printable(c) : c)));
  return node;
}

function thumbnail(id) {
  if (!thumbnails) return null;
  const src = thumbnails.get(id);
  if (src) return Object.assign(element("img", "thumb"), { src, alt: "", title: printable(id) });
  return Object.assign(element("span", "thumb"), { title: "The page has no thumbnail of it" });
}

// Lists

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: `${data.name}-${name}` }).click();
}

// navigator.clipboard is refused in the sandbox that `latentry ui` serves the page in.
function copy(text) {
  const write = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write, { once: true });
  return document.execCommand("copy");
}

// An id with a line break cannot be in such a list: its halves might name other images.
const listable = (ids) => ids.filter((id) => !/[\r\n]/.test(id));
const lines = (ids) => listable(ids).map((id) => id + "\n").join("");

function outcome(verb, ids) {
  const left = ids.length - listable(ids).length;
  return `${verb} ${number(ids.length - left)}.` + (left ? ` Left out ${left} with a line break.` : "");
}

function csv(rows) {
  // A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first.
  const cell = (value) => `"${String(value).replace(/^[\s=+\-@']/, "'$&").replaceAll('"', '""')}"`;
  return "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
}

function card([note, ids, drop], limit = data.groupShown) {
  const shown = ids.slice(0, limit);
  const fate = (n) => ids.length > 1 && element("em", drop[n] ? "drop" : "", drop[n] ? "drop" : "keep");
  const names = shown.map((id, n) => element("div", "", fate(n), element("span", "id", id)));
  const more = ids.length > limit && element("button", "", `and ${number(ids.length - limit)} more`);
  const caption = element("figcaption", "", element("b", "", note), ...names, more);
  const figure = element("figure", ids.length > 2 ? "group" : "", ...shown.map(thumbnail), caption);
  if (more) more.onclick = () => figure.replaceWith(card([note, ids, drop], limit + 100));
  return figure;
}

function showList(section) {
  const entries = data.lists[section.id];
  const find = (name) => section.querySelector(`.${name}`);
  const toDrop = entries.flatMap(([, members, drop]) => members.filter((_, n) => drop[n]));
  const ids = toDrop.length ? toDrop : entries.flatMap(([, members]) => members);
  if (toDrop.length) find("copy").append(" to drop");
  let start = 0;

  function turn(by) {
    start += by * PAGE_SIZE;
    const stop = Math.min(start + PAGE_SIZE, entries.length);
    find("cards").replaceChildren(...entries.slice(start, stop).map((entry) => card(entry)));
    find("range").textContent = `${number(start + 1)} to ${number(stop)} of ${number(entries.length)}`;
    find("previous").disabled = start === 0;
    find("next").disabled = stop === entries.length;
  }

  find("previous").onclick = () => turn(-1);
  find("next").onclick = () => turn(1);
  find("copy").onclick = () => {
    find("status").textContent = copy(lines(ids)) ? outcome("Copied", ids) : "Not copied.";
  };
  find("download").onclick = () => {
    const rows = entries.flatMap(([note, members, drop], entry) =>
      members.map((id, n) => [id, section.id, entry + 1, drop[n] ? "drop" : "keep", note]),
    );
    download(`${section.id}.csv`, csv([["id", "finding", "group", "action", "reason"], ...rows]));
  };
  turn(0);
}

// The map

function showMap(section) {
  const find = (name) => section.querySelector(name);
  const [canvas, tooltip, points] = [find("canvas"), find(".tooltip"), data.points];
  const flags = new Map();
  for (const [name, entries] of Object.entries(data.lists)) {
    for (const id of entries.flatMap(([, ids]) => ids)) flags.set(id, [...(flags.get(id) ?? []), words(name)]);
  }
  const groupOf = {
    label: (point) => point.label,
    split: (point) => point.split,
    flag: (point) => flags.get(point.id)?.at(-1) ?? null,
  };
  let selected = 0;
  let colours = [];

  function colour() {
    const by = find("select").value;
    const groups = points.map(groupOf[by]);
    const counts = new Map();
    for (const group of groups) if (group !== null) counts.set(group, (counts.get(group) ?? 0) + 1);
    const names = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
    const named = names.slice(0, data.colours.length).sort();
    const palette = new Map(names.map((name, n) => [name, `hsl(${n * 137.5} 45% 65%)`]));
    named.forEach((name, n) => palette.set(name, data.colours[n]));
    colours = groups.map((group) => palette.get(group) ?? GREY);

    const key = (name, background) => {
      const dot = element("i", "");
      dot.style.background = background;
      return element("span", "", dot, name);
    };
    const legend = named.map((name) => key(name, palette.get(name)));
    if (names.length > named.length) legend.push(`and ${number(names.length - named.length)} more, in pale colours `);
    if (groups.includes(null)) legend.push(key(`no ${by}`, GREY));
    find(".legend").replaceChildren(...legend);
    draw();
  }

  function draw() {
    const { width, height } = canvas.getBoundingClientRect();
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    const radius = Math.min(Math.max(width / 7 / Math.sqrt(points.length), 1.8), 6);
    const circle = (n, size) => {
      pen.beginPath();
      pen.arc(points[n].x * width, points[n].y * height, size, 0, 2 * Math.PI);
    };
    pen.scale(devicePixelRatio, devicePixelRatio);
    const greyFirst = [...points.keys()].sort((a, b) => (colours[b] === GREY) - (colours[a] === GREY));
    for (const n of greyFirst) {
      circle(n, radius);
      pen.fillStyle = colours[n];
      pen.fill();
    }
    for (const n of [selected, ...points[selected].neighbours]) {
      circle(n, radius + (n === selected ? 5 : 2));
      pen.lineWidth = n === selected ? 2.5 : 1;
      pen.stroke();
    }
  }

  function describe(point) {
    const facts = [point.label, point.split, ...(flags.get(point.id) ?? [])].filter(Boolean);
    const caption = element("figcaption", "", element("b", "id", point.id), element("div", "", facts.join(", ")));
    return element("figure", "", thumbnail(point.id), caption);
  }

  function select(index) {
    selected = index;
    const button = (n) => Object.assign(element("button", "", describe(points[n])), { onclick: () => select(n) });
    find(".selected").replaceChildren(describe(points[index]));
    find(".neighbours").replaceChildren(...points[index].neighbours.map(button));
    draw();
  }

  function pointAt({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    const distances = points.map(({ x, y }) =>
      Math.hypot(box.left + x * box.width - clientX, box.top + y * box.height - clientY),
    );
    const least = Math.min(...distances);
    return least < 24 ? distances.indexOf(least) : null;
  }

  canvas.onpointermove = (event) => {
    const index = pointAt(event);
    tooltip.hidden = index === null;
    if (index === null) return;
    tooltip.replaceChildren(describe(points[index]));
    tooltip.style.left = `${Math.max(Math.min(event.offsetX + 14, canvas.clientWidth - tooltip.offsetWidth), 0)}px`;
    tooltip.style.top = `${event.offsetY + 14}px`;
  };
  canvas.onpointerleave = () => (tooltip.hidden = true);
  canvas.onclick = (event) => select(pointAt(event) ?? selected);
  find("select").onchange = colour;
  colour();
  select(0);
  new ResizeObserver(draw).observe(canvas);
}

document.querySelectorAll(".list").forEach(showList);
document.querySelectorAll("#map").forEach(showMap);
document.getElementById("to-drop")?.addEventListener("click", ({ target }) => {
  download("dropped.txt", lines(data.toDrop));
  target.nextElementSibling.textContent = outcome("Saved", data.toDrop);
});
