// The world of function.wit, as componentize-js presents it.

export interface Host {
  log(line: string): void;
  get(slot: number, name: Uint8Array): Uint8Array | undefined;
  put(slot: number, name: Uint8Array, value: Uint8Array | undefined): void;
  scan(slot: number, start: Uint8Array, end: Uint8Array, limit: number): [name: Uint8Array, value: Uint8Array][];
  lookUp(table: number, key: Uint8Array): Uint8Array | undefined;
}

export interface Deployment {
  settings: [name: string, text: string][];
  inputs: string[];
  outputs: string[];
  tables: string[];
}

export interface Manifest {
  stateVersion: number;
  stateVersionMin: number;
}

export interface Handler {
  /** Throws to refuse the deployment. */
  configure(deployment: Deployment): Manifest;
  /** The effects last until the next call. */
  process(batch: Uint8Array): Uint8Array;
}
