// The caption's words as radio buttons. Pointing at one lights it, and choosing one keeps it lit.

import { $, fromTemplate } from "./dom.js";

const NONE = -1;

export class Words {
  #shown = "";
  #chosen = NONE;
  #pointed = null;

  constructor(root, onChange) {
    Object.assign(this, { root, onChange });
  }

  /** The lit word's place in the caption, or -1. */
  get lit() {
    return this.#pointed ?? this.#chosen;
  }

  show(words) {
    if (this.#shown === words.join(" ")) return;
    [this.#shown, this.#chosen, this.#pointed] = [words.join(" "), NONE, null];
    const buttons = words.map((word, place) => this.#button(word, place));
    this.root.replaceChildren(this.#button("no word", NONE), ...buttons);
  }

  #button(text, place) {
    const label = fromTemplate("word");
    const point = (at) => {
      this.#pointed = at;
      this.onChange();
    };
    $("span", label).textContent = text;
    $("input", label).checked = place === NONE;
    label.onpointerenter = () => point(place);
    label.onpointerleave = () => point(null);
    label.onchange = () => {
      this.#chosen = place;
      point(null); // the arrow keys outrank a pointer at rest
    };
    return label;
  }
}
