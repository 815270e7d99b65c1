import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { field, form, input } from "../lib/forms.js";
import { keepToken } from "../lib/session.js";
import { code } from "../lib/widgets.js";

/**
 * @param {string} why The last token was refused, if it was.
 * @param {() => Promise<void>} proceed
 */
export function signIn(why, proceed) {
  /** @param {import("../lib/forms.js").Values} values */
  const run = async ({ token }) => {
    const text = token.trim().replace(/^.*#token=/, "");
    if (!/^[\w-]+$/.test(text)) throw new Error("that is not a token: one begins with cauce_");
    keepToken(text);
    await proceed();
  };
  return h(
    "main",
    { class: "sign-in card" },
    h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), h("h1", {}, "Sign in to Cauce")),
    h("p", {}, "Run ", code("cauce console"), " for a link that signs you in, or paste a token."),
    why && h("p", { class: "notice bad", role: "alert" }, sentence(why)),
    form({ submit: "Sign in", run }, field("Token", input("token", { type: "password", required: true }))),
  );
}
