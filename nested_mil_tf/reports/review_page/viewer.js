// A photo that fills the screen. It is zoomed by buttons, keys or clicks, and moved by scrolling.

const MOST_ZOOM = 16;
let viewedPhoto;
let zoom;

/** Shows a card's photo, at first from its small picture, and then from the large one. */
async function openViewer(photo) {
  viewedPhoto = photo;
  const frame = framed(photo.picture, photo.name, photo.regions);
  const image = frame.querySelector("img");
  const title = [`Photo ${photo.number}`, photo.view].filter(Boolean).join(", ");
  byId("viewer-title").replaceChildren(userText(title));
  byId("viewed").replaceChildren(frame);
  if (!byId("viewer").open) byId("viewer").showModal();
  zoom = 1;
  image.onload = () => zoomBy(1);
  frame.onclick = (event) => zoomBy(zoom < MOST_ZOOM ? 2 : 1 / zoom, event);

  // If the large one can't be had, the small one stays.
  const large = new Image();
  large.onload = () => (image.src = large.src);
  const address = await desk.largePicture(photo);
  if (address) large.src = address;
}

/** Multiplies the zoom. The point that was clicked, or else the middle, ends up in the middle. */
function zoomBy(factor, click) {
  const pane = byId("viewed");
  const image = pane.querySelector("img");
  const paneBox = pane.getBoundingClientRect();
  const before = image.getBoundingClientRect();
  const across = ((click?.clientX ?? paneBox.x + paneBox.width / 2) - before.x) / before.width;
  const down = ((click?.clientY ?? paneBox.y + paneBox.height / 2) - before.y) / before.height;

  zoom = Math.min(Math.max(zoom * factor, 1), MOST_ZOOM);
  const fittingWidth = Math.min(paneBox.width, (paneBox.height * image.naturalWidth) / image.naturalHeight);
  image.style.width = `${Math.floor(zoom * fittingWidth)}px`;
  pane.scrollTo(across * image.width - paneBox.width / 2, down * image.height - paneBox.height / 2);
}

/** Shows the case's next photo, or with -1 the previous one, going round. */
function viewAnother(step) {
  openViewer(card.photos.at((card.photos.indexOf(viewedPhoto) + step) % card.photos.length));
}

const VIEWER_KEYS = {
  "+": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
  ArrowLeft: () => viewAnother(-1),
  ArrowRight: () => viewAnother(1),
};

function onKeyInViewer(event) {
  if (!VIEWER_KEYS[event.key] || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  VIEWER_KEYS[event.key]();
}

function startViewer() {
  byId("zoom-in").onclick = VIEWER_KEYS["+"];
  byId("zoom-out").onclick = VIEWER_KEYS["-"];
  byId("previous-photo").onclick = VIEWER_KEYS.ArrowLeft;
  byId("next-photo").onclick = VIEWER_KEYS.ArrowRight;
  byId("close-viewer").onclick = () => byId("viewer").close();
  // The focus goes back to the photo, where Enter would open it again.
  byId("viewer").onclose = () => document.activeElement.blur();
}
