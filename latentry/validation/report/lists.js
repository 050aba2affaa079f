// The lists, and the viewer that shows one image large.

const notes = new Map();
for (const [name, entries] of Object.entries(data.lists)) {
  for (const [note, ids] of entries) {
    for (const id of ids) notes.set(id, [...(notes.get(id) ?? []), { name, note, ids }]);
  }
}

function facts(id) {
  const image = images.get(id) ?? data.points.find((point) => point.id === id);
  return [image?.label, image?.split].filter(Boolean).join(", ");
}

function view(id) {
  const dialog = document.getElementById("viewer");
  const own = notes.get(id) ?? [];
  const point = data.points.find((each) => each.id === id);
  const nearest = images.get(id)?.neighbours ?? point?.neighbours.map((n) => data.points[n].id) ?? [];
  const others = new Set([...own.flatMap(({ ids }) => ids.slice(0, data.groupShown)), ...nearest]);
  others.delete(id);
  const tile = (other) => {
    const caption = element("span", "small", facts(other));
    const node = element("button", "tile", thumbnail(other, 256) ?? element("span", "id", other), caption);
    return Object.assign(node, { onclick: () => view(other), title: printable(other) });
  };
  dialog.querySelector(".large").replaceChildren(thumbnail(id, 1600) ?? "");
  dialog.querySelector(".about").replaceChildren(
    element("h2", "id", id),
    element("p", "", facts(id)),
    element("code", "location", (live?.folder ?? data.folder) + id),
    element("ul", "small", ...own.map(({ name, note }) => element("li", "", `${words(name)}: ${note}`))),
    images.has(id) ? controls(id, own[0]?.name ?? "") : "",
  );
  dialog.querySelector(".beside").replaceChildren(...[...others].map(tile));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".close").focus();
}

function showList(section) {
  const [list, entries] = [section.id, data.lists[section.id]];
  const find = (name) => section.querySelector(`.${name}`);
  const all = [...new Set(entries.flatMap(([, ids]) => ids))];
  const canDecide = list !== "removed_images";
  const setAll = (ids, action) => decide(ids.map((id) => change(id, action, null, null)));
  let start = 0;

  function advance(from) {
    const items = [...section.querySelectorAll(".item")];
    const isLast = items.at(-1) === from;
    if (isLast && find("next").disabled) return;
    if (isLast) turn(1);
    (isLast ? find("item") : items[items.indexOf(from) + 1]).querySelector("button").focus();
  }

  function item(id) {
    const open = element("button", "picture", thumbnail(id, 256) ?? "View");
    Object.assign(open, { onclick: () => view(id), ariaLabel: `View ${printable(id)}` });
    const about = element("div", "", element("div", "id", id), element("div", "soft", facts(id)));
    const node = element("div", "item", canDecide && open, about);
    if (canDecide) about.append(controls(id, list, () => advance(node)));
    return node;
  }

  function card([note, ids], limit = data.groupShown) {
    const figure = element("figure", "", element("figcaption", "", element("b", "", note)));
    const more = () => figure.replaceWith(card([note, ids], limit + 100));
    const hasCopies = ids.some((id) => suggestions.get(id)?.action === "drop");
    const whole = [
      ids.length > limit && button(`and ${number(ids.length - limit)} more`, more),
      hasCopies && button("Accept", () => accept(ids, list)),
      button("Keep all", () => setAll(ids, "keep")),
      button("Drop all", () => setAll(ids, "drop")),
      button("Relabel all", () => askForLabel(ids)),
    ];
    figure.append(...ids.slice(0, limit).map(item), ids.length > 1 ? element("div", "whole", ...whole) : "");
    return figure;
  }

  function turn(by) {
    start += by * PAGE_SIZE;
    const stop = Math.min(start + PAGE_SIZE, entries.length);
    find("cards").replaceChildren(...entries.slice(start, stop).map((entry) => card(entry)));
    find("range").textContent = `${number(start + 1)} to ${number(stop)} of ${number(entries.length)}`;
    find("previous").disabled = start === 0;
    find("next").disabled = stop === entries.length;
    if (by) section.scrollIntoView();
  }

  // The copy that stays needs no decision, and one would hide it from the other lists.
  const isSurplus = (id) => groupsOf(id).length > 0 && suggestions.get(id)?.action === "drop";
  const belongsHere = (id) => isSurplus(id) === data.copies.includes(list);
  const undecided = () => all.filter((id) => isOpen(list, id) && belongsHere(id));
  section.refresh = () => {
    const left = canDecide ? undecided().length : 0;
    find("left").textContent = canDecide ? `, ${number(left)} to decide` : "";
    find("accept").hidden = !all.some((id) => suggestions.get(id)?.action);
    find("accept").disabled = !all.some((id) => suggestedIn(list, id));
    Object.assign(find("rest"), { hidden: !canDecide, disabled: !left });
  };
  find("accept").onclick = () => accept(all, list);
  find("rest").onclick = () => setAll(undecided().filter((id) => !decisionOf(id)), "keep");
  find("previous").onclick = () => turn(-1);
  find("next").onclick = () => turn(1);

  const verdict = (id) => decisionOf(id)?.action ?? suggestions.get(id)?.verdict ?? "review";
  const hasDrops = data.copies.includes(list);
  if (hasDrops) find("copy").append(" to drop");
  find("copy").onclick = () => {
    const ids = hasDrops ? all.filter((id) => verdict(id) === "drop") : all;
    find("status").textContent = copy(lines(ids)) ? outcome("Copied", ids) : "Not copied.";
  };
  find("download").onclick = () => {
    const rows = entries.flatMap(([note, ids], entry) =>
      ids.map((id) => {
        const action = verdict(id).replace("review", "");
        const row = decisionOf(id) ?? change(id, action, "");
        return [id, list, entry + 1, action, row.label, row.image, row.copy_of, note];
      }),
    );
    download(`${list}.csv`, csv([["id", "finding", "group", "action", "label", "image", "copy_of", "reason"], ...rows]));
  };
  turn(0);
}
