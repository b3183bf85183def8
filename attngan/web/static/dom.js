// Helpers for building the page. Text only ever goes in as text, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);

export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

export const fromTemplate = (name) => $(`#${name}-template`).content.firstElementChild.cloneNode(true);

export const pngAddress = (base64) => `data:image/png;base64,${base64}`;
