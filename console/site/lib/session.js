// Who is signed in. The token stays in this tab's storage and is never a cookie, so no other site or port can use it.

/** @typedef {{ user: string, permissions: string[], scope: string[], cluster: string, version: string }} Session */

const TOKEN = "token";
const OTHER_TABS_WAIT_MS = 100;

/** @type {Session} */
export const session = { user: "", permissions: [], scope: [], cluster: "", version: "" };

const tabs = new BroadcastChannel("session");
tabs.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (data.wanted && token()) tabs.postMessage({ token: token() });
  else if (data.token && !token()) keepToken(data.token);
  else if (data.ended) forgetToken("");
};

export const token = () => sessionStorage.getItem(TOKEN);

/** @param {string} text */
export function keepToken(text) {
  sessionStorage.setItem(TOKEN, text);
}

/** Takes the token out of a link, or else asks the console's other tabs for theirs. */
export async function findToken() {
  const given = /^#token=([\w-]+)$/.exec(location.hash);
  if (given) {
    keepToken(given[1]);
    history.replaceState(null, "", "#/");
  } else if (!token()) {
    tabs.postMessage({ wanted: true });
    await new Promise((done) => setTimeout(done, OTHER_TABS_WAIT_MS));
  }
}

/** @param {string} why */
export function forgetToken(why) {
  sessionStorage.removeItem(TOKEN);
  dispatchEvent(new CustomEvent("signed-out", { detail: why }));
}

export function signOut() {
  tabs.postMessage({ ended: true });
  forgetToken("");
}

/**
 * Only for what to offer, since the brokers check each call. Without a name it is enough to have the right on anything.
 * @param {"read" | "write" | "manage" | "any"} right
 * @param {"topic" | "group" | "function" | "user" | "cluster"} kind
 * @param {string} [name]
 * @returns {boolean}
 */
export function may(right, kind, name) {
  /** @param {string} permission */
  const allows = (permission) => {
    const [given, on, pattern = ""] = permission.split(":");
    const covers =
      name === undefined || (pattern.endsWith("*") ? name.startsWith(pattern.slice(0, -1)) : name === pattern);
    return (right === "any" || given === right) && on === kind && covers;
  };
  return session.permissions.some(allows) && session.scope.some(allows);
}
