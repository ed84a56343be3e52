// Wires up the page, and hands it to its desk. Only a page that is a file has its cases in it.

/** After a click with the mouse, lets Enter go on, and not press that button again. */
function onClick(event) {
  const isFromMouse = event.detail > 0;
  if (isFromMouse) document.activeElement.closest("button")?.blur();
}

desk = byId("review") ? new FileDesk(readEmbeddedJson("review")) : new QueueDesk();
byId("previous").onclick = NAMED_KEYS.ArrowLeft;
byId("next").onclick = NAMED_KEYS.ArrowRight;
byId("open").onclick = COMMANDS.n;
byId("confirm").onclick = confirmCase;
byId("undo").onclick = undo;
byId("note").oninput = () => setRemark({ note: byId("note").value });
for (const button of byId("verdicts").children) button.onclick = () => toggleVerdict(button.value);
addEventListener("pointerdown", endBurst);
addEventListener("click", onClick);
addEventListener("keydown", onKey);
startViewer();
desk.start();
