// Defines <dares-list> and <dares-panel>. docs/web.md has the reference.

import { DaresList } from "./element/list.js";
import { DaresElement, warn } from "./element/reader.js";

/** Its code is fetched only by a page that has one, and no list waits for that. */
class DaresPanel extends DaresElement {
  static observedAttributes = ["consent", "ask", "labels"];

  async draw() {
    import("./element/panel.js").then(({ drawPanel }) => drawPanel(this)).catch(warn);
  }
}

// A page may name the script twice.
if (!customElements.get("dares-list")) {
  customElements.define("dares-list", DaresList);
  customElements.define("dares-panel", DaresPanel);
}

export { DaresList, DaresPanel };
