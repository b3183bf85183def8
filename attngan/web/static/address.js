// The scene {caption, seed, pose, picture}, kept in the address after its "#".

/** Only the fields that the address has. A pose that cannot be read is reported as `damaged`. */
export function readAddress() {
  const { pose, ...fields } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  try {
    return { ...fields, pose: JSON.parse(pose ?? "null") || null };
  } catch {
    return { ...fields, pose: null, damaged: true };
  }
}

/** Back returns to the scene before, unless this one is to `replace` it. */
export function writeAddress({ caption, seed, picture, pose }, replace = false) {
  const fields = new URLSearchParams({ caption, seed });
  if (picture) fields.set("picture", picture);
  if (pose) fields.set("pose", JSON.stringify(pose));
  const address = `#${fields}`;
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
}
