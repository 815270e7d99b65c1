// Makes a definition into what the broker calls. A component and the harness both run this.

import { Effects } from "./abi/effects.ts";
import type { Deployment, Handler, Host, Manifest } from "./abi/world.ts";
import { followCall } from "./ambient.ts";
import { Call } from "./call.ts";
import { checkDefinition, stateVersions, type Definition } from "./definition.ts";
import { placeOf } from "./names.ts";
import { readSettings } from "./settings.ts";
import { StateCodec } from "./state.ts";
import type { Locate } from "./verdicts.ts";

/** What lasts from one call to the next. */
export interface Instance {
  readonly definition: Definition;
  readonly host: Host;
  readonly locate: Locate;
  readonly deployment: Deployment;
  readonly settings: object;
  readonly states: StateCodec;
  /** Empty between calls, and kept only for its memory. */
  readonly effects: Effects;
}

export function createGuest(definition: unknown, host: Host, locate: Locate): Handler {
  checkDefinition(definition);
  const states = new StateCodec(definition);
  let instance: Instance | undefined;

  return {
    configure(deployment: Deployment): Manifest {
      const settings = readSettings(definition.settings ?? {}, deployment.settings);
      const { inputs = [], outputs = [], tables = [] } = definition.needs ?? {};
      for (const name of inputs) placeOf("input", deployment.inputs, name);
      for (const name of outputs) placeOf("output", deployment.outputs, name);
      for (const name of tables) placeOf("table", deployment.tables, name);
      instance = { definition, host, locate, deployment, settings, states, effects: new Effects() };
      return stateVersions(definition);
    },

    process(batch: Uint8Array): Uint8Array {
      if (instance === undefined) throw new Error("process was called before configure");
      const call = new Call(instance, batch);
      followCall(call);
      try {
        return call.run();
      } finally {
        followCall(undefined);
      }
    },
  };
}
