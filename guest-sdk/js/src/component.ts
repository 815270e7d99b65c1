// The rim of a component: joins a guest to the broker's imports. The build loads it before the function's own module.

import * as imports from "cauce:function/host@1.0.0";

import type { Handler, Host } from "./abi/world.ts";
import { replaceGlobals } from "./ambient.ts";
import { createGuest } from "./guest.ts";
import { Loans } from "./loans.ts";
import { locateInBundle, type SourceLines } from "./source-lines.ts";
import { messageOf } from "./verdicts.ts";

replaceGlobals();

/** @param lines Appended to the bundle once that is made, and so not there until it has loaded. */
export function createHandler(definition: unknown, lines: () => SourceLines): Handler {
  const loans = new Loans();
  const host: Host = {
    log: imports.log,
    put: imports.put,
    get: (slot, name) => loans.takeOptional(imports.get(slot, name)),
    lookUp: (table, key) => loans.takeOptional(imports.lookUp(table, key)),
    scan: (slot, start, end, limit) =>
      imports.scan(slot, start, end, limit).map((entry) => [loans.take(entry[0]), loans.take(entry[1])]),
  };
  const guest = createGuest(definition, host, (stack) => locateInBundle(lines(), stack));

  return {
    configure(deployment) {
      try {
        return guest.configure(deployment);
      } catch (cause) {
        // The bindings make the error of a `result` from `payload`, and trap without one.
        throw Object.assign(new Error("refused", { cause }), { payload: messageOf(cause) });
      }
    },

    process(batch) {
      try {
        return guest.process(loans.take(batch));
      } catch (error) {
        imports.explainTrap(messageOf(error));
        throw error;
      } finally {
        loans.freeAll();
      }
    },
  };
}
