// Writes api.d.ts: the gRPC API's messages in their JSON form, so that the type checker holds the console to the protos.

import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import protobuf from "protobufjs";

const protos = join(import.meta.dirname, "../../proto");
const root = new protobuf.Root();
root.resolvePath = (_, path) => join(protos, path);
root.loadSync(readdirSync(join(protos, "cauce/v1")).map((name) => `cauce/v1/${name}`)).resolveAll();
const declared = root.lookup("cauce.v1").nestedArray;

function member(field) {
  const scalar = { string: "string", bytes: "string", bool: "boolean" }[field.type] ?? "number";
  const one = field.resolvedType?.name ?? scalar;
  return `${field.name}${field.partOf ? "?" : ""}: ${field.map ? `Record<string, ${one}>` : field.repeated ? `${one}[]` : one};`;
}

const of = (kind) => declared.filter((it) => it instanceof kind);
const methods = of(protobuf.Service).flatMap((service) => service.methodsArray);
const lines = [
  "declare namespace Api {",
  ...of(protobuf.Enum).map((it) => `type ${it.name} = "${Object.keys(it.values).join('" | "')}";`),
  ...of(protobuf.Type).map((it) => `interface ${it.name} { ${it.fieldsArray.map(member).join(" ")} }`),
  `interface Methods { ${methods.map((it) => `${it.name}: [${it.requestType}, ${it.responseType}];`).join("\n")} }`,
  "type Given<T> = { [Field in keyof T]?: Given<T[Field]> };",
  "}",
];
// The message would hide TypeScript's own type.
writeFileSync(join(import.meta.dirname, "../api.d.ts"), lines.join("\n").replaceAll("Record<", "globalThis.Record<"));
