/** Tells the visitor what became of their update, by an event that any page may listen to. */

const line = /** @type {HTMLElement} */ (document.getElementById("update"));

document.addEventListener("dares-update", (event) => {
  const { state, version, reason } = /** @type {CustomEvent} */ (event).detail;
  /** @type {Record<string, string>} */
  const sentences = {
    queued: "Sent. It waits on the server until other devices fill its batch.",
    applied: `Applied in version ${version} of the model, summed with its batch.`,
    discarded: `The server discarded it: ${reason}.`,
  };
  line.textContent = sentences[state];
  line.dataset.state = state;
});
