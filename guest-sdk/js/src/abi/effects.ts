// Writes the buffer that `process` returns.

import type { Bytes } from "../bytes.ts";
import { Writer, type Header } from "./wire.ts";

export const EffectItem = { output: 1, state: 2, failure: 3, timer: 4, stop: 5 } as const;
export const Verdict = { retry: 1, reject: 2 } as const;

/** In place of an event's number: a timer that the guest fired itself. */
export const OWN_TIMER = 0xffffffff;

export interface Output {
  readonly event: number;
  readonly output: number;
  readonly timestamp: number;
  readonly key: Bytes | null;
  readonly value: Bytes | null;
  readonly headers: readonly Header<Bytes>[];
}

export interface TimerChange {
  readonly slot: number;
  readonly clock: number;
  readonly timestamp: number;
  readonly delay: number;
  readonly name: string;
}

export class Effects extends Writer {
  output({ event, output, timestamp, key, value, headers }: Output): void {
    const at = this.begin(EffectItem.output);
    this.view.setUint32(at, event, true);
    this.view.setUint32(at + 4, output, true);
    this.i64(at + 8, timestamp);
    const keyEnd = this.bytes(at + 16, key);
    const valueEnd = this.bytes(keyEnd, value);
    this.finish(this.headers(valueEnd, headers));
  }

  state(slot: number, state: Uint8Array | null): void {
    const at = this.begin(EffectItem.state);
    this.view.setUint32(at, slot, true);
    this.finish(this.bytes(at + 4, state));
  }

  /** Drops what has been written, as the broker would. */
  failure(event: number, verdict: number, message: string): void {
    this.length = 0;
    const at = this.begin(EffectItem.failure);
    this.view.setUint32(at, event, true);
    this.view.setUint32(at + 4, verdict, true);
    this.finish(this.bytes(at + 8, message));
  }

  timer({ slot, clock, timestamp, delay, name }: TimerChange): void {
    const at = this.begin(EffectItem.timer);
    this.view.setUint32(at, slot, true);
    this.view.setUint32(at + 4, clock, true);
    this.i64(at + 8, timestamp);
    this.i64(at + 16, delay);
    this.finish(this.bytes(at + 24, name));
  }

  stop(event: number): void {
    const at = this.begin(EffectItem.stop);
    this.view.setUint32(at, event, true);
    this.finish(at + 4);
  }
}
