// Decisions: the rows of the review file, and the buttons that change them.

const keyOf = (row) => `${row.image}/${row.id}`;
const byKey = (rows) => new Map(rows.map((row) => [keyOf(row), row]));
const applied = byKey(data.decisions);
const decisions = byKey(live?.decisions ?? data.decisions);
const suggestions = new Map(
  Object.values(data.lists).flatMap((entries) =>
    entries.flatMap(([, ids, each]) => ids.map((id, n) => [id, each[n]])),
  ),
);
const steps = [];
const unsaved = [];
let saving = null;
let problem = "";

function rowOf(id, rows = decisions) {
  return rows.get(keyOf({ id, image: images.get(id)?.image })) ?? rows.get(keyOf({ id, image: "" }));
}

// A label that was corrected in an earlier round says nothing about this one's finding.
function decisionOf(id) {
  const [row, earlier] = [rowOf(id), rowOf(id, applied)];
  return row?.action === "relabel" && earlier?.action === "relabel" && row.label === earlier.label ? null : row;
}

const groupsOf = (id) => (notes.get(id) ?? []).filter(({ name }) => data.copies.includes(name));

// The copy that would stay if this one went: a suggested one if possible.
function keeperOf(id) {
  const others = groupsOf(id).flatMap(({ ids }) => ids.filter((other) => other !== id));
  const left = others.filter((other) => decisionOf(other)?.action !== "drop");
  return left.find((other) => decisionOf(other) || suggestions.get(other)?.action !== "drop") ?? left[0];
}

function change(id, action, label, keeper = action === "drop" && keeperOf(id)) {
  label ??= action === "keep" ? (rowOf(id, applied)?.label ?? "") : "";
  return { id, action, label, image: images.get(id)?.image ?? "", copy_of: images.get(keeper)?.image ?? "" };
}

function apply(changes) {
  for (const row of changes) {
    const old = rowOf(row.id);
    if (old) decisions.delete(keyOf(old));
    if (row.action) decisions.set(keyOf(row), { ...old, ...row });
  }
  for (const row of changes) unsaved.push(row);
  if (live) saving ??= save();
  refresh();
}

function decide(changes) {
  if (!changes.length) return;
  steps.push(changes.map((row) => ({ ...row, action: "", ...rowOf(row.id), image: row.image })));
  apply(changes);
}

function undo() {
  if (steps.length) apply(steps.pop());
}

async function save() {
  try {
    while (unsaved.length) {
      const rows = unsaved.slice(0, 5000);
      const headers = { "Content-Type": "application/json" };
      const reply = await fetch("decisions", { method: "POST", headers, body: JSON.stringify(rows) });
      if (!reply.ok) throw new Error(await reply.text());
      unsaved.splice(0, rows.length);
    }
    problem = "";
  } catch (error) {
    problem = error instanceof TypeError ? "latentry review is not running." : error.message;
  }
  saving = null;
  refresh();
}

function downloadDecisions() {
  const rows = [...decisions.values()];
  const names = [...new Set([...data.columns, ...rows.flatMap(Object.keys)])];
  download("review.csv", csv([names, ...rows.map((row) => names.map((name) => row[name] ?? ""))]));
  if (!live) unsaved.length = 0;
  refresh();
}

// Another label does not settle whether a copy is one too many.
function isOpen(list, id) {
  const isSurplus = data.copies.includes(list) && list !== "conflicting_copies";
  return !decisionOf(id) || (isSurplus && decisionOf(id).action === "relabel");
}

function isLastCopy(id) {
  const keeper = keeperOf(id);
  const stays = keeper && (decisionOf(keeper) || suggestions.get(keeper)?.action !== "drop");
  return groupsOf(id).length > 0 && !stays;
}

// A list of copies suggests only drops, and never that of the last copy that the user has left.
function suggestedIn(list, id) {
  const action = !decisionOf(id) && suggestions.get(id)?.action;
  return action === "drop" ? !isLastCopy(id) : action === "relabel" && !data.copies.includes(list);
}

function accept(ids, list) {
  const wanted = ids.filter((id) => suggestedIn(list, id));
  decide(wanted.map((id) => change(id, suggestions.get(id).action, suggestions.get(id).label)));
}

function askForLabel(ids, then) {
  const dialog = document.getElementById("relabel");
  const field = dialog.querySelector("select, input");
  field.value = suggestions.get(ids[0])?.label ?? images.get(ids[0])?.label ?? data.classes[0] ?? "";
  const confirm = () => {
    if (!field.value.trim()) return;
    dialog.close();
    decide(ids.map((id) => change(id, "relabel", field.value)));
    then?.();
  };
  dialog.querySelector(".confirm").onclick = confirm;
  field.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    confirm();
  };
  dialog.showModal();
}

// `then` runs after a decision that was made with a key.
function controls(id, list, then) {
  const set = (action, label) => () => decide([change(id, action, label)]);
  const suggested = suggestions.get(id)?.label;
  const keys = {
    k: set("keep"),
    d: set("drop"),
    a: () => accept([id], list),
    r: () => askForLabel([id], then),
  };
  const node = element(
    "div",
    "controls",
    element("em", "state"),
    button("Keep", keys.k, "keep"),
    button("Drop", keys.d, "drop"),
    button("Relabel", () => askForLabel([id]), "relabel"),
    suggested && button(`As ${suggested}`, set("relabel", suggested), "suggested"),
  );
  node.press = (key) => keys[key] && (keys[key](), key === "r" || then?.(), true);
  node.refresh = () => {
    const [row, suggestion] = [decisionOf(id), suggestions.get(id)];
    const done = { keep: "Kept", drop: "Dropped", relabel: `Relabelled as ${row?.label}` };
    const doubt = suggestion?.verdict === "review" ? ", if you agree" : "";
    const isLast = suggestion?.action === "drop" && isLastCopy(id);
    const hint = isLast ? "The last copy" : suggestion?.action && `Suggested: ${suggestion.action}${doubt}`;
    const state = node.querySelector(".state");
    state.textContent = printable(row ? done[row.action] : hint || "");
    state.className = `state ${row ? `decided ${row.action}` : isLast ? "" : (suggestion?.verdict ?? "")}`;
    for (const action in done) node.querySelector(`button.${action}`).ariaPressed = row?.action === action;
  };
  node.refresh();
  return node;
}

function refresh() {
  document.querySelectorAll(".controls, .list").forEach((node) => node.refresh?.());
  const bar = document.getElementById("decisions");
  if (!bar) return;
  const count = `${number(decisions.size)} decision${decisions.size === 1 ? "" : "s"}`;
  let state = unsaved.length ? "not downloaded yet" : "";
  if (live) state = problem ? `NOT saved. ${problem}` : saving ? "saving" : `saved in ${live.file}`;
  bar.querySelector("[role=status]").textContent = printable(state ? `${count}, ${state}` : count);
  bar.classList.toggle("failed", Boolean(problem));
  bar.querySelector(".undo").disabled = !steps.length;
}

function showDecisions(bar) {
  bar.querySelector(".undo").onclick = undo;
  bar.querySelector(".download").onclick = downloadDecisions;
  addEventListener("beforeunload", (event) => unsaved.length && event.preventDefault());
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    if (event.target.closest("input, select, textarea, #relabel")) return;
    if (isModified ? key === "z" : key === "u") return undo();
    const own = event.target.closest(".item, dialog")?.querySelector(".controls");
    if (!isModified && own?.press(key)) event.preventDefault();
  });
}
