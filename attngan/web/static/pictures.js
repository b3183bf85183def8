// Putting a slot's picture on the page: in a frame, in the gallery, and enlarged with its stages.

import { $, fromTemplate, pngAddress } from "./dom.js";

const FULL_SIZE = 256;

function setImage(image, png) {
  if (!png) image.removeAttribute("src");
  else if (image.getAttribute("src") !== pngAddress(png)) image.src = pngAddress(png);
}

function setDownload(link, drawn, size, png) {
  link.href = pngAddress(png);
  link.download = `${drawn.details[0].name}-${size}px.png`;
}

/** Whether the slot shows the caption and seed that it should, if perhaps in an earlier pose. */
export const following = ({ order, drawn }) =>
  Boolean(drawn) && drawn.order.caption === order.caption && drawn.order.seed === order.seed;

/** The {map, peak} of the word at the place `word`, if there is one to show. */
export const attentionOf = (slot, word) =>
  following(slot) ? slot.drawn.details[0].attention[word] : undefined;

export function showFrame(frame, slot, { stale = !slot.current, word } = {}) {
  frame.classList.toggle("stale", stale);
  setImage($(".picture", frame), slot.drawn?.images[0]);
  $(".picture", frame).alt = slot.drawn?.order.caption ?? "";
  const heat = $(".heat", frame);
  if (!heat) return;
  const map = attentionOf(slot, word)?.map;
  heat.hidden = !map;
  setImage(heat, map);
}

export function galleryFigure(slot, onChoose) {
  const figure = fromTemplate("picture");
  $(".frame", figure).onclick = onChoose;
  $(".link", figure).onclick = () => enlarge(slot.drawn);
  return figure;
}

export function showFigure(figure, slot, { chosen, word }) {
  const { drawn } = slot;
  showFrame($(".frame", figure), slot, { word });
  $(".frame", figure).ariaPressed = chosen;
  $("figcaption", figure).style.visibility = drawn ? "" : "hidden";
  if (!drawn) return;
  $(".frame", figure).ariaLabel = `Choose seed ${drawn.order.seed}`;
  $(".seed", figure).textContent = `seed ${drawn.order.seed}`;
  setDownload($("a", figure), drawn, FULL_SIZE, drawn.images[0]);
}

function enlarge(drawn) {
  const stages = Object.entries({ ...drawn.details[0].stages, [FULL_SIZE]: drawn.images[0] });
  const figures = stages.reverse().map(([size, png]) => {
    const figure = fromTemplate("stage");
    Object.assign($("img", figure), { src: pngAddress(png), alt: `The ${size} px stage` });
    $("span", figure).textContent = `${size} px`;
    setDownload($("a", figure), drawn, size, png);
    return figure;
  });
  $("#enlarged-title").textContent = `${drawn.order.caption} · seed ${drawn.order.seed}`;
  $("#stages").replaceChildren(...figures);
  $("#enlarged").showModal();
}
