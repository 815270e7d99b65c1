// The function that ../README.md describes.

import { defineFunction, json, Reject, Retry, setting, tombstone, type Context } from "cauce";

type Key = [number, string];

type Step =
  | ["add", number]
  | ["total" | "label" | "context" | "reject" | "crash" | "clock" | "random"]
  | ["side", value: unknown]
  | ["send", key: string | null, timestamp: number]
  | ["timer", name: string, timestamp: number]
  | ["wall", name: string, milliseconds: number]
  | ["again", delay: number, until: number]
  | ["cancel", name: string]
  | ["expire", timestamp: number]
  | ["put", map: string, Key, value: unknown]
  | ["remove" | "get", map: string, Key]
  | ["range", map: string, from: Key, to: Key]
  | ["fill", map: string, count: number]
  | ["count", map: string]
  | ["look-up", table: string, key: string]
  | ["log" | "print" | "warn", text: string]
  | ["retry", attempts: number];

export default defineFunction({
  settings: { label: setting.string({ default: "none" }) },
  needs: { outputs: ["side"] },
  input: json(toSteps),
  initialState: { total: 0 },
  stateVersion: 2,
  migrate: (total) => ({ total: total as number }),

  onRecord(steps, cx) {
    for (const step of steps) take(step, cx);
  },

  onTimer(cx) {
    cx.emit({ timer: cx.timer });
    if (cx.timer?.startsWith("[")) {
      for (const step of toSteps(JSON.parse(cx.timer))) take(step, cx);
    }
  },
});

function toSteps(value: unknown): Step[] {
  if (!Array.isArray(value) || !value.every(Array.isArray)) throw new Reject("expected a list of steps");
  return value as Step[];
}

function take(step: Step, cx: Context<{ total: number }, { label: string }>): void {
  switch (step[0]) {
    case "add":
      cx.state.total += step[1];
      break;
    case "total":
      cx.emit(cx.state.total);
      break;
    case "label":
      cx.emit(cx.settings.label);
      break;
    case "context": {
      const { now, watermark, isLate: late, input, partition, offset, attempt } = cx;
      cx.emit({ now, watermark, late, input, partition, offset, attempt });
      break;
    }
    case "side":
      cx.emitTo("side", step[1]);
      break;
    case "send":
      cx.send({ key: step[1], value: tombstone, timestamp: step[2], headers: cx.headers });
      break;
    case "timer":
      cx.setTimer(step[2], step[1]);
      break;
    case "wall":
      cx.setWallTimer(step[2], step[1]);
      break;
    case "again":
      if (cx.now < step[2]) cx.setTimer(cx.now + step[1], cx.timer ?? "");
      break;
    case "cancel":
      cx.cancelTimer(step[1]);
      break;
    case "expire":
      cx.expireAt(step[1]);
      break;
    case "put":
      cx.map(step[1]).set(step[2], step[3]);
      break;
    case "remove":
      cx.map(step[1]).delete(step[2]);
      break;
    case "get":
      cx.emit(cx.map(step[1]).get(step[2]) ?? null);
      break;
    case "range":
      cx.emit([...cx.map(step[1]).range({ from: step[2], to: step[3] })]);
      break;
    case "fill": {
      const map = cx.map(step[1]);
      for (let n = 0; n < step[2]; n++) map.set([n, ""], n);
      break;
    }
    case "count":
      cx.emit([...cx.map(step[1])].length);
      break;
    case "look-up":
      cx.emit(cx.lookUp(step[1], step[2]) ?? null);
      break;
    case "log":
      cx.log(step[1]);
      break;
    case "reject":
      throw new Reject("told to reject");
    case "retry":
      if (cx.attempt <= step[1]) throw new Retry("told to retry");
      break;
    case "crash":
      throw new Error("told to crash");
    case "print":
      console.log(step[1]);
      break;
    case "warn":
      console.error(step[1]);
      break;
    case "clock":
      cx.emit([Date.now(), new Date().getTime()]);
      break;
    case "random":
      cx.emit(Math.random());
      cx.emit([...crypto.getRandomValues(new Uint8Array(16))]);
      break;
    default:
      throw new Reject(`there is no step ${JSON.stringify(step[0])}`);
  }
}
