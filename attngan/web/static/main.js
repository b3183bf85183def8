// Starts the playground, once the server has described its model.

import { describeModel } from "./api.js";
import { $ } from "./dom.js";
import { Playground } from "./playground.js";

describeModel().then(
  (model) => new Playground(model),
  (error) => Object.assign($("#error"), { textContent: error.message, hidden: false }),
);
