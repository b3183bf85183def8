// The controls change the scene, and the pictures follow it. No answer ever writes to a text box.

import { readAddress, writeAddress } from "./address.js";
import { Refusal } from "./api.js";
import { $, element, fromTemplate, pngAddress } from "./dom.js";
import { showNotes } from "./notes.js";
import { attentionOf, following, galleryFigure, showFigure, showFrame } from "./pictures.js";
import { PoseEditor } from "./pose_editor.js";
import { Queue, Slot } from "./queue.js";
import { Words } from "./words.js";

const PICTURES = 4;
const OFFERS = 6;

const randomSeed = () => String(Math.floor(Math.random() * 1e9));
const slots = (length) => Array.from({ length }, () => new Slot());

export class Playground {
  /** {caption, seed, pose, picture}. The seed is text, and `picture` is the chosen one's place. */
  scene;
  error = null;
  /** About the address, to show beside the caption's notes. */
  remarks = [];
  pictures = slots(PICTURES);
  /** Further seeds, drawn in their own poses to pick from. */
  offers = [];
  offersSkipped = 0;
  words = new Words($("#words"), () => this.render());
  queue = new Queue({
    wanted: () => this.wanted(),
    onChange: () => this.render(),
    onError: (error) => this.fail(error),
  });

  constructor(model) {
    this.model = model;
    $("#advice").textContent = model.advice;
    $("#legend img").src = pngAddress(model.legend);
    this.connectForm();
    this.connectGallery();
    if (model.skeleton) this.connectPoses();
    addEventListener("popstate", () => this.openAddress());
    this.openAddress();
  }

  get chosen() {
    return this.pictures[this.scene.picture];
  }

  get pose() {
    return this.scene.pose ?? this.chosen.drawn?.poses[0] ?? null;
  }

  connectForm() {
    const submit = (box, text) => {
      box.value = text;
      $("#form").requestSubmit();
    };
    $("#form").onsubmit = (event) => {
      event.preventDefault();
      $("#seed").value = $("#seed").value.trim() || randomSeed();
      this.change({ caption: $("#caption").value, seed: $("#seed").value });
    };
    $("#caption").onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      $("#form").requestSubmit();
    };
    $("#new-seed").onclick = () => submit($("#seed"), randomSeed());
    for (const text of this.model.examples) {
      const onclick = () => submit($("#caption"), text);
      $("#examples").append(element("button", { type: "button", textContent: text, onclick }));
    }
  }

  connectGallery() {
    const choose = (picture) => this.change({ picture }, { replace: true });
    $("#pictures").append(...this.pictures.map((slot, k) => galleryFigure(slot, () => choose(k))));
  }

  connectPoses() {
    for (const part of document.querySelectorAll("[data-needs-pose]")) part.hidden = false;
    this.editor = new PoseEditor($("#editor"), this.model.skeleton, {
      onMove: (pose) => {
        this.scene = { ...this.scene, pose };
        this.placeOrders(this.scene);
        this.queue.run();
      },
      onRelease: () => this.change({}),
    });
    $("#keep-pose").onchange = ({ target }) => this.change({ pose: target.checked ? this.pose : null });
    $("#more-poses").onclick = () => {
      this.offersSkipped += OFFERS;
      this.show(this.scene);
    };
    this.offers = slots(OFFERS);
    for (const [k, slot] of this.offers.entries()) {
      const onclick = () => slot.drawn && this.change({ pose: slot.drawn.poses[0] });
      $("#poses").append(Object.assign(fromTemplate("pose"), { ariaLabel: `Pose ${k + 1}`, onclick }));
    }
  }

  openAddress() {
    const { caption = this.model.examples[0], seed, picture, pose, damaged } = readAddress();
    const scene = {
      caption,
      seed: seed || randomSeed(),
      picture: this.pictures[Number(picture)] ? Number(picture) : 0,
      pose: this.model.skeleton && pose,
    };
    this.remarks = [];
    if (damaged) this.remarks.push("the pose in the address is damaged, so it was left out");
    if (pose && !scene.pose) this.remarks.push("this model takes no pose, so the address's was left out");
    [$("#caption").value, $("#seed").value] = [scene.caption, scene.seed];
    $("#enlarged").close();
    if (!seed) writeAddress(scene, true);
    this.show(scene);
  }

  change(fields, { replace = false } = {}) {
    const scene = { ...this.scene, ...fields };
    this.remarks = [];
    writeAddress(scene, replace);
    this.show(scene);
  }

  show(scene) {
    [this.scene, this.error] = [scene, null];
    const fault = this.faultOf(scene);
    if (fault) this.fail(new Refusal(fault));
    else this.placeOrders(scene);
    this.queue.run();
  }

  /** What cannot be left to the server: a seed to count on from, and a paste too large to send. */
  faultOf({ caption, seed }) {
    const { max_seed, max_characters } = this.model;
    const length = [...caption].length;
    if (length > max_characters) {
      return `the caption has ${length.toLocaleString("en")} characters; the limit is ${max_characters}`;
    }
    if (!/^\d+$/.test(seed) || BigInt(seed) > BigInt(max_seed)) {
      return `the seed must be a whole number from 0 to ${max_seed}, or empty for a random one`;
    }
  }

  placeOrders({ caption, seed, pose }) {
    const later = (k) => String((BigInt(seed) + BigInt(k)) % (BigInt(this.model.max_seed) + 1n));
    for (const [k, slot] of this.pictures.entries()) {
      slot.order = { caption, seed: later(k), pose, details: true };
    }
    for (const [k, slot] of this.offers.entries()) {
      slot.order = { caption, seed: later(PICTURES + this.offersSkipped + k) };
    }
  }

  /** During a drag, the model draws nothing but the picture under the hand. */
  wanted() {
    if (this.error) return [];
    return this.editor?.moving ? [this.chosen] : [this.chosen, ...this.pictures, ...this.offers];
  }

  fail(error) {
    this.error = error;
    if (!(error instanceof Refusal)) return;
    for (const slot of [...this.pictures, ...this.offers]) slot.order = slot.drawn = null;
  }

  render() {
    const { chosen, scene, error } = this;
    if (chosen.drawn && chosen.drawn.model !== this.model.model) return location.reload();
    document.title = `${scene.caption.slice(0, 80)} · AttnGAN playground`;
    $("main").ariaBusy = this.queue.busy;
    $("#status").textContent = this.queue.busy ? "Drawing…" : "";
    Object.assign($("#error"), { textContent: error?.message ?? "", hidden: !error });
    $("#keep-pose").checked = Boolean(scene.pose);
    $("#results").hidden = !this.pictures.some((slot) => slot.drawn);
    showNotes(following(chosen) ? [...this.remarks, ...chosen.drawn.notes] : undefined);
    if (following(chosen)) {
      this.words.show(chosen.drawn.words);
      $("#attention").hidden = $("#legend").hidden = !attentionOf(chosen, 0);
    }
    this.renderPictures(this.words.lit);
  }

  renderPictures(word) {
    const { chosen } = this;
    const peak = attentionOf(chosen, word)?.peak;
    $("#peak").textContent = peak === undefined ? "peak" : `${(100 * peak).toFixed(peak < 0.1 ? 1 : 0)}%`;
    showFrame($("#chosen"), chosen, { word, stale: this.error ? !chosen.current : !following(chosen) });
    this.editor?.show(this.pose);
    for (const [k, slot] of this.pictures.entries()) {
      showFigure($("#pictures").children[k], slot, { chosen: slot === chosen, word });
    }
    for (const [k, slot] of this.offers.entries()) showFrame($("#poses").children[k], slot);
  }
}
