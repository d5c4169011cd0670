// Ready lines that load a model, for each tool that can.

import { curlLine, escapePath, plans, send, token, versionPath, withQuery } from "./api.js";
import { copyButton, h, put } from "./dom.js";
import { modelParams } from "./models.js";
import { architectureOf, folderOf } from "./summary.js";

const text = JSON.stringify; // Also a string of Python's.

/** Hugging Face's clients refuse other names, and a command would take "--name" for an option. */
const isRepositoryName = (run) =>
  run.split("/").every((part) => /^\w(.{0,94}\w)?$/.test(part)) && !/--|\.\.|\.git$/.test(run);

/** MindSpore writes 8-bit floats and complex numbers, but loads no file that has them. */
const suitsMindspore = ({ dtypes }) => !Object.keys(dtypes).some((dtype) => /F8|^C\d/.test(dtype));

/** The hub serves the main model. It has the others only if it serves the folder as it was uploaded,
 * and a loader finds one of them only if it is alone beside its config. */
async function isOnHub({ run, id, models }, model, { config, folder }) {
  if (typeof config.model_type !== "string" || !isRepositoryName(run)) return false;
  if (model.main) return true;
  if (!folder || models.filter(({ files }) => folderOf(files[0]) === folder).length > 1) return false;
  const weights = `hub/${run}/resolve/${id}/${escapePath(model.files[0])}`;
  return send(weights, { method: "HEAD" }).then(() => true, () => false);
}

function vllmLines({ run, version, id }, server) {
  return [
    `export CKPTD_URL='${server}' HF_ENDPOINT='${server}/hub'${token() ? " HF_TOKEN=$CKPTD_TOKEN" : ""}`,
    `vllm serve ${run} --revision ${version.startsWith("-") ? id : version} --load-format ckptd`,
  ];
}

function transformersLines({ run, version }, server, model, { config, folder }) {
  const stated = config.architectures?.[0];
  // The name comes from an uploaded file, so it becomes code only if it is a plain class name.
  const name = /^[A-Z]\w*$/.test(stated) && !config.auto_map ? stated : "AutoModel";
  const subfolder = !model.main && `subfolder=${text(folder.slice(0, -1))}`;
  const options = [text(run), `revision=${text(version)}`, subfolder, token() && 'token=os.environ["CKPTD_TOKEN"]'];
  return [
    "import os",
    `os.environ["HF_ENDPOINT"] = ${text(`${server}/hub`)}`,
    // After an earlier import, as in a notebook, the name and the token would go to the public hub.
    "from huggingface_hub.constants import ENDPOINT",
    'assert ENDPOINT == os.environ["HF_ENDPOINT"], "restart Python, and run these lines first"',
    `from transformers import ${name}`,
    `model = ${name}.from_pretrained(${options.filter(Boolean).join(", ")})`,
  ];
}

function mindsporeLines({ run, version }, server, params) {
  const options = params.map(([name, value]) => `, ${name}=${text(value)}`).join("");
  return [
    "import ckptd, mindspore",
    `ckptd.Client(${text(server)}).download(${text(`${run}/${version}`)}, "model.ckpt"${options})`,
    'parameters = mindspore.load_checkpoint("model.ckpt")',
  ];
}

/** Resolves to a list of [tool, lines], with the likeliest tool first. */
async function readyLines(manifest, model, summary) {
  const server = new URL(".", location.href).href.slice(0, -1);
  const [named, pinned] = [manifest.version, manifest.id].map((version) => versionPath(manifest.run, version));
  const files = ["curl", [curlLine(`${named}/files.tar`)]];
  if (!model?.tensor_count || summary.encrypted) return [files];
  const params = modelParams(manifest, model);
  const [hub, ckpt, safetensors] = await Promise.all([
    isOnHub(manifest, model, summary).then((found) => found && plans(pinned, [...params, ["pack", "hf"]])),
    suitsMindspore(summary) && plans(pinned, [...params, ["format", "ckpt"]]),
    plans(pinned, params),
  ]);
  const generates = /(ForCausalLM|LMHeadModel|ForConditionalGeneration)$/.test(architectureOf(summary.config));
  const mindspore = ckpt && ["MindSpore", mindsporeLines(manifest, server, params)];
  const curl = safetensors ? ["curl", [curlLine(withQuery(`${named}/weights.safetensors`, params))]] : files;
  const isCkpt = manifest.files.find(({ path }) => path === model.files[0])?.format === "ckpt";
  return [
    hub && model.main && generates && ["vLLM", vllmLines(manifest, server)],
    hub && ["Transformers", transformersLines(manifest, server, model, summary)],
    ...(isCkpt ? [mindspore, curl] : [curl, mindspore]),
  ].filter(Boolean);
}

export async function loadingTabs(manifest, model, summary) {
  const lines = h("pre", { id: "lines" });
  const tabs = (await readyLines(manifest, model, summary)).map(([tool, own]) => {
    const onclick = ({ currentTarget }) => {
      for (const tab of tabs) tab.setAttribute("aria-pressed", tab === currentTarget);
      put(lines, own.join("\n"));
    };
    return h("button", { type: "button", onclick }, tool);
  });
  tabs[0].click();
  return [h("div", { class: "heading" }, h("h2", {}, "Load it"), h("div", { class: "tabs" }, tabs), copyButton(lines)), lines];
}
