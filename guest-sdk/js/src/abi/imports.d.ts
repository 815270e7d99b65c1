// The module that componentize-js makes of the world's import.
declare module "cauce:function/host@1.0.0" {
  type Host = import("./world.ts").Host;

  export const explainTrap: (message: string) => void;
  export const log: Host["log"];
  export const get: Host["get"];
  export const put: Host["put"];
  export const scan: Host["scan"];
  export const lookUp: Host["lookUp"];
}
