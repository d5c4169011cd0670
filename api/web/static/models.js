// A version's models, and the choice among them. The choice is part of the page's address.

import { count, h, quiet, section, table } from "./dom.js";

/** The model of that name, else the main one, else the first. Undefined if there is none. */
export function chooseModel({ models = [] }, name) {
  if (name == null) return models.find(({ main }) => main) ?? models[0];
  const model = models.find((model) => model.name === name);
  if (!model) throw new Error(`This version has no model “${name}”.`);
  return model;
}

/** The query that picks the model. A version of one model needs none. */
export const modelParams = ({ models = [] }, model) => (models.length > 1 ? [["model", model.name]] : []);

/** Links to each model under the address `place`, if there is a choice. */
export function modelList({ models = [] }, chosen, place) {
  const link = (model) => [
    h("a", { href: `${place}/model/${encodeURIComponent(model.name)}`, "aria-current": model === chosen }, model.name),
    model.main && h("span", { class: "tag" }, "main"),
  ];
  const files = ({ files }) =>
    [h("code", {}, files[0]), files.length > 1 && quiet(` and ${count(files.length - 1)} more`)];
  const columns = [["Model", link], ["Weights", files], ["Tensors", (model) => count(model.tensor_count), true]];
  return models.length > 1 && section("Models", h("div", { class: "models" }, table(columns, models)));
}
