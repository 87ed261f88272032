// Sending a waiting job the signal that it waits for.

import { post } from "./api.js";
import { confirmThen } from "./dialog.js";
import { h } from "./dom.js";
import { jsonField } from "./parts.js";

export function sendSignal({ id, signals, as_of }) {
  const options = signals.map((name) => h("option", { value: name }, name));
  const name = h("select", options);
  const value = jsonField('{"by": "ada"}');
  const content = [h("label", "Signal", name), h("label", "Value as JSON, if it takes one", value)];
  confirmThen({ title: `Send job ${id} a signal?`, content, verb: "Send" }, async () => {
    // In a form the value stays text, so its numbers are not rounded on the way.
    const form = new URLSearchParams({
      name: name.value,
      value: value.value.trim() || null,
      as_of,
    });
    const { sent } = await post(`api/jobs/${id}/signal`, form);
    return sent
      ? `Sent “${name.value}” to job ${id}.`
      : `Nothing was sent: job ${id} has moved on meanwhile.`;
  });
}
