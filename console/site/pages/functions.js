import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence, size, span, time } from "../lib/format.js";
import { ask, askToDelete, nameFilter, reasonField } from "../lib/forms.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { may } from "../lib/session.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  facts,
  faint,
  heading,
  link,
  linkButton,
  notice,
  table,
  tabs,
  topicLinks,
} from "../lib/widgets.js";
import { causes } from "./dead-letters.js";
import { logs } from "./logs.js";
import { PROGRESS_COLUMNS, progress, progressFigures, stateBadge } from "./progress.js";
import { rewind } from "./rewind.js";
import { shadow } from "./shadow.js";
import { state } from "./state.js";

const TABS = { "": "Progress", errors: "Errors", logs: "Logs", state: "State", versions: "Versions", shadow: "Shadow" };
/** @type {Map<string, (name: string) => import("../lib/dom.js").Child>} */
const SECTIONS = new Map(Object.entries({ errors: causes, logs, state, versions, shadow }));

export function functions(name = "", tab = "") {
  if (!name) return list();
  const consequence = "Its offsets, state, dead letters and undelivered outputs go for good.";
  const remove = () => askToDelete("function", name, consequence, (reason) => call("DeleteFunction", { name }, reason));
  const [operates, manages] = [may("write", "function", name), may("manage", "function", name)];
  const actions = [
    operates && [button("Pause", () => pause(name)), button("Rewind", () => rewind(name))],
    manages && [button("Delete", remove), linkButton("Upgrade", "deploy", name)],
  ];
  const load = () => Promise.all([call("GetActivity", { group: name }), call("DescribeFunction", { name })]);
  return [
    heading(name, { parent: ["Functions", "functions"], actions }),
    live(
      load,
      ([
        { groups },
        {
          function: { paused },
        },
      ]) => [
        progressFigures(groups[0]),
        paused && notice("bad", "Paused", sentence(paused), " ", operates && button("Resume", () => resume(name))),
      ],
    ),
    tabs(["functions", name], TABS, tab),
    (SECTIONS.get(tab) ?? progress)(name),
  ];
}

function list() {
  const filter = nameFilter();
  /** @param {[Api.Activity, Api.ListFunctionsResponse]} loaded */
  const view = ([{ groups }, { functions }]) => {
    const deployed = new Map(functions.filter((it) => filter.matches(it.name)).map((it) => [it.name, it]));
    const rows = groups.flatMap((activity) =>
      [deployed.get(activity.group.name) ?? []].flat().map((it) => ({ ...activity, function: it })),
    );
    const none = filter.box.value
      ? empty("No function has that in its name")
      : empty("No functions yet", "Write one with ", code("cauce function new my-rule"), ", and deploy it here.");
    return card(
      "",
      table(
        rows,
        [
          [
            "Name",
            ({ function: it }) =>
              h(
                "span",
                { class: "list" },
                link(it.name, "functions", it.name),
                it.hasShadow && badge("shadowed", "plain"),
              ),
          ],
          ["State", (it) => stateBadge(it.state)],
          ["Reads", (it) => topicLinks(it.function.inputs)],
          ["Writes", (it) => topicLinks(it.function.outputs)],
          ["Version", (it) => it.function.version, "number"],
          ["State size", (it) => size(it.stateBytes), "number"],
          ...PROGRESS_COLUMNS,
        ],
        { none, key: (it) => it.function.name },
      ),
    );
  };
  return [
    heading("Functions", {
      actions: [filter.box, may("manage", "function") && linkButton("Deploy function", "deploy")],
    }),
    live(() => Promise.all([call("GetActivity"), call("ListFunctions")]), view),
  ];
}

/** @param {string} name */
function pause(name) {
  const run = ({ reason = "" }) => call("PauseFunction", { name }, reason).then(() => `Paused ${name}.`);
  ask(
    `Pause ${name}?`,
    { submit: "Pause", run },
    h("p", {}, "It takes no input until it is resumed. Records wait for it until they expire."),
    reasonField(),
  );
}

/** @param {string} name */
function resume(name) {
  ask(
    `Resume ${name}?`,
    { submit: "Resume", run: ({ reason }) => call("ResumeFunction", { name }, reason).then(() => `Resumed ${name}.`) },
    reasonField(),
  );
}

/** @param {string} name */
function versions(name) {
  /** @param {number} version */
  const rollBack = (version) => {
    const run = ({ reason = "" }) =>
      call("RollBackFunction", { name, version }, reason).then((it) => `Deployed version ${it.function.version}.`);
    const effect = "Its module, settings and options are deployed again. Offsets, state and outputs stay as they are.";
    ask(`Roll back to version ${version}?`, { submit: "Roll back", run }, h("p", {}, effect), reasonField());
  };
  /** @param {Api.ListFunctionVersionsResponse} listed */
  const view = ({ versions }) => {
    const all = versions.map((it) => it.function).reverse();
    return [
      card(
        "Versions",
        table(
          all,
          [
            [
              "Version",
              (it) =>
                h(
                  "span",
                  { class: "list" },
                  it.version,
                  it === all[0] && badge("running", "good"),
                  it.restores && faint(`as ${it.restores}`),
                ),
            ],
            ["Deployed, UTC", (it) => time(it.deployedAt)],
            ["By", (it) => it.owner],
            ["Module", (it) => code(it.moduleSha256.slice(0, 12))],
            ["Settings", settings, "wide"],
            [
              "Actions",
              (it) =>
                it !== all[0] && may("manage", "function", name) && button("Roll back", () => rollBack(it.version)),
              "actions",
            ],
          ],
          { key: (it) => String(it.version) },
        ),
      ),
      card("As it runs", deployment(all[0])),
    ];
  };
  return live(() => call("ListFunctionVersions", { name }), view, SELDOM_MS);
}

/** @param {Api.Function} deployed */
function settings(deployed) {
  const pairs = Object.entries(deployed.settings)
    .sort()
    .map((pair) => pair.join("="));
  return pairs.length ? h("code", { class: "excerpt" }, pairs.join("  ")) : faint("none");
}

/** @param {Api.Function} it */
function deployment(it) {
  return facts([
    ["Reads", topicLinks(it.inputs)],
    ["Writes", topicLinks(it.outputs)],
    ["Tables", topicLinks(it.tables)],
    ["Module SHA-256", code(it.moduleSha256)],
    [
      "Order",
      `${it.order === "RECORD_ORDER_EVENT_TIME" ? "event time" : "arrival"}, with a lateness of ${span(it.latenessMs)}`,
    ],
    [
      "Retries",
      `${it.retries.attemptsMax} attempts, waiting ${span(it.retries.backoffMsMin ?? 0)} to ${span(it.retries.backoffMsMax ?? 0)}`,
    ],
    [
      "Limits of a task",
      `${size(it.memoryBytesMax)} of memory, ${span(it.recordMsMax)} a record, ${size(it.stateBytesMax)} of state`,
    ],
  ]);
}
