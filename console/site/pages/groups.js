import { call } from "../lib/api.js";
import { word } from "../lib/format.js";
import { askToDelete, nameFilter } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { may } from "../lib/session.js";
import { button, card, code, empty, heading, table, topicLinks } from "../lib/widgets.js";
import { PROGRESS_COLUMNS, groupLink, progress, progressFigures, stateBadge } from "./progress.js";
import { rewind } from "./rewind.js";

export function groups(name = "") {
  if (!name) return list();
  const remove = () =>
    askToDelete("group", name, "Its offsets and dead letters go for good.", (reason) =>
      call("DeleteGroup", { name }, reason),
    );
  const actions = [
    may("write", "group", name) && button("Rewind", () => rewind(name)),
    may("manage", "group", name) && button("Delete", remove),
  ];
  return [
    heading(name, { parent: ["Groups", "groups"], actions }),
    live(
      () => call("GetActivity", { group: name }),
      ({ groups: [group] }) => progressFigures(group),
    ),
    progress(name),
  ];
}

function list() {
  const filter = nameFilter();
  /** @param {Api.Activity} activity */
  const view = ({ groups }) => {
    const none = filter.box.value
      ? empty("No group has that in its name")
      : empty(
          "No groups yet",
          "One appears when a client joins it, as with ",
          code("cauce consume TOPIC --group NAME"),
          ".",
        );
    return card(
      "",
      table(
        groups.filter(({ group }) => filter.matches(group.name)),
        [
          ["Name", ({ group }) => groupLink(group)],
          ["Kind", ({ group }) => word(group.kind)],
          ["State", (it) => stateBadge(it.state)],
          ["Reads", ({ group }) => topicLinks(group.topics.slice(0, 5))],
          ["Members", (it) => it.group.kind === "GROUP_KIND_CONSUMERS" && it.members, "number"],
          ...PROGRESS_COLUMNS,
        ],
        { none, key: ({ group }) => group.name },
      ),
    );
  };
  return [
    heading("Groups", { about: "All that reads topics: consumers, work queues and functions.", actions: filter.box }),
    live(() => call("GetActivity"), view),
  ];
}
