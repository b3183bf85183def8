// Keeps slots of pictures up to date, with one request under way at most.
//
// The next request is chosen only when the last one ends. So a drag never builds a backlog, and an
// old answer never lands on a newer one.

import { generate } from "./api.js";

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** A place for one picture: the `order` that it should show, and what was last `drawn` for it. */
export class Slot {
  order = null;
  drawn = null;

  get current() {
    return same(this.order, this.drawn?.order);
  }
}

export class Queue {
  busy = false;

  /** `wanted()` lists the slots to fill, most urgent first. */
  constructor({ wanted, onChange, onError }) {
    Object.assign(this, { wanted, onChange, onError });
  }

  async run() {
    if (this.busy) return this.onChange();
    this.busy = true;
    for (let slot; (slot = this.wanted().find((each) => !each.current)); ) {
      const { order } = slot;
      this.onChange();
      try {
        const answer = await generate(order);
        if (slot.order) slot.drawn = { order, ...answer }; // unless it was emptied meanwhile
      } catch (error) {
        if (same(order, slot.order)) this.onError(error); // it must empty `wanted()`
      }
    }
    this.busy = false;
    this.onChange();
  }
}
