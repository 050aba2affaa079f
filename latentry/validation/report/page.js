"use strict";
// Users' text reaches the page only as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
// `latentry review` adds this. It saves the decisions, and has every image at any size.
const live = JSON.parse(document.getElementById("live")?.textContent ?? "null");
const images = new Map(Object.entries(data.images));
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

const button = (text, onclick, className = "") =>
  Object.assign(element("button", className, text), { onclick });

function thumbnail(id, side) {
  const served = live && side && images.has(id) && `image/${images.get(id).image}/${side}`;
  if (!thumbnails && !served) return null;
  const src = served || thumbnails.get(id);
  if (!src) return Object.assign(element("span", "thumb"), { title: "The page has no picture of it" });
  const picture = Object.assign(element("img", "thumb"), { alt: "", title: printable(id), src });
  if (served && thumbnails?.has(id)) {
    picture.addEventListener("error", () => (picture.src = thumbnails.get(id)), { once: true });
  }
  return picture;
}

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
