// The map of the latents.

function showMap(section) {
  const find = (name) => section.querySelector(name);
  const [canvas, tooltip, points] = [find("canvas"), find(".tooltip"), data.points];
  const flags = (id) => (notes.get(id) ?? []).map(({ name }) => words(name));
  const groupOf = {
    label: (point) => point.label,
    split: (point) => point.split,
    flag: (point) => flags(point.id).at(-1) ?? null,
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
    const known = [point.label, point.split, ...flags(point.id)].filter(Boolean);
    const caption = element("figcaption", "", element("b", "id", point.id), element("div", "", known.join(", ")));
    return element("figure", "", thumbnail(point.id), caption);
  }

  function select(index) {
    selected = index;
    const neighbour = (n) => button(describe(points[n]), () => select(n));
    find(".selected").replaceChildren(button(describe(points[index]), () => view(points[index].id)));
    find(".neighbours").replaceChildren(...points[index].neighbours.map(neighbour));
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
  find("input").oninput = ({ target }) => {
    const plain = (text) => text.normalize().toLowerCase();
    const found = [...points.keys()].filter((n) => plain(points[n].id).includes(plain(target.value)));
    if (found.length) select(found.find((n) => points[n].id === target.value) ?? found[0]);
    find(".found").textContent = !target.value ? "" : found.length ? `${number(found.length)} found` : "Not on the map";
  };
  find("select").onchange = colour;
  colour();
  select(0);
  new ResizeObserver(draw).observe(canvas);
}
