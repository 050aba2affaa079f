document.querySelectorAll(".list").forEach(showList);
document.querySelectorAll("#map").forEach(showMap);
document.querySelectorAll("#decisions").forEach(showDecisions);
document.querySelectorAll("dialog").forEach((dialog) => {
  dialog.querySelector(".close").onclick = () => dialog.close();
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
});
document.querySelector("#relabel select")?.append(...data.classes.map((name) => new Option(printable(name), name)));
document.body.classList.toggle("live", Boolean(live));
refresh();
