import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { time, word } from "../lib/format.js";
import { nameFilter } from "../lib/forms.js";
import { SELDOM_MS, live } from "../lib/live.js";
import { badge, card, code, empty, faint, heading, table } from "../lib/widgets.js";
import { expiry } from "./certificates.js";

/** Three rights on five kinds. */
const EVERYTHING = 15;

export function users() {
  const filter = nameFilter();
  const load = async () => {
    /** @type {Api.User[]} */
    const all = [];
    for (;;) {
      const { users } = await call("ListUsers", { after: all.at(-1)?.name });
      if (users.length === 0) return all;
      all.push(...users);
    }
  };
  /** @param {{ expiresAt: number, revokedAt?: number }} credential */
  const isGood = ({ expiresAt, revokedAt }) => revokedAt === undefined && expiresAt > Date.now();
  /** @param {Api.User} user */
  const certificate = ({ certificates }) => certificates.filter(isGood).slice(-1).map(expiry)[0] ?? faint("none");
  return [
    heading("Users", {
      about: ["Change them with ", code("cauce user"), ", or from a file with ", code("cauce apply"), "."],
      actions: filter.box,
    }),
    live(
      load,
      (all) =>
        card(
          "",
          table(
            all.filter((it) => filter.matches(it.name)),
            [
              ["Name", (it) => h("strong", {}, it.name)],
              ["Permissions", permissions, "wide"],
              ["Certificate", certificate],
              ["Tokens", (it) => it.tokens.filter(isGood).length, "number"],
              ["Created, UTC", (it) => time(it.createdAt), "number"],
            ],
            { none: empty("No user that you may see has that name") },
          ),
        ),
      SELDOM_MS,
    ),
  ];
}

/** @param {Api.User} user */
function permissions({ permissions }) {
  if (permissions.filter(({ name }) => name === "*" || name === "").length === EVERYTHING) return badge("all", "plain");
  const texts = permissions.map(({ right, kind, name }) => [word(right), word(kind), name].filter(Boolean).join(":"));
  return texts.length
    ? h(
        "span",
        { class: "list wrapped" },
        texts.map((text) => code(text)),
      )
    : faint("none");
}
