// Calls to the server. A failure's message is fit to show.

/** The server understood the request, and will not draw it. */
export class Refusal extends Error {}

async function call(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Start attngan serve again, then press Draw.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  if (error) throw new Refusal(error);
  throw new Error(`The server failed with status ${response.status}. Its terminal says why.`);
}

export const describeModel = () => call("/api/model");

export const generate = (order) =>
  call("/api/generate", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(order),
  });
