// What the model made of the caption: a line for each kind of note, so that none is buried.

import { $, element } from "./dom.js";

let shown;

/** With no `notes`, there is no caption to speak of. */
export function showNotes(notes) {
  if (shown === JSON.stringify(notes)) return; // leaves an opened line open
  shown = JSON.stringify(notes);
  const lines = notes?.length === 0 ? ["The model knows every word."] : (notes ?? []);
  const kinds = Map.groupBy(lines, (note) => note.split(/['"]/)[0]);
  $("#notes").replaceChildren(...[...kinds.values()].map(line));
}

function line([first, ...others]) {
  if (others.length < 3) return element("p", { textContent: [first, ...others].join("; ") });
  const details = element("details");
  details.append(
    element("summary", { textContent: `${first}, and ${others.length} more like it` }),
    others.join("; "),
  );
  return details;
}
