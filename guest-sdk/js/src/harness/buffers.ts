// The broker's side of the two buffers: it writes a batch, and reads effects.

import { BatchItem, LATE, type Key } from "../abi/batch.ts";
import { EffectItem, type TimerChange } from "../abi/effects.ts";
import { ITEM_HEAD_BYTES, Reader, Writer, type Header } from "../abi/wire.ts";
import type { Bytes } from "../bytes.ts";

interface Common {
  readonly attempt: number;
  readonly timestamp: number;
  readonly watermark: number;
}

export interface RecordFields extends Common {
  readonly input: number;
  readonly offset: number;
  readonly value: Bytes | null;
  readonly headers: readonly Header<Bytes>[];
}

export interface TimerFields extends Common {
  readonly clock: number;
  readonly name: string;
}

export interface StoredOutput {
  readonly event: number;
  readonly output: number;
  readonly timestamp: number;
  readonly key: Uint8Array | null;
  readonly value: Uint8Array | null;
  readonly headers: Header[];
}

export interface CallEffects {
  outputs: StoredOutput[];
  states: { slot: number; state: Uint8Array | null }[];
  timers: TimerChange[];
  failure?: { event: number; verdict: number; message: string };
  stop?: number;
}

/** Every event is of partition 0. */
export class BatchWriter extends Writer {
  key({ key, state, version }: Key): void {
    const keyEnd = this.bytes(this.begin(BatchItem.key), key);
    const stateEnd = this.bytes(keyEnd, state);
    this.view.setUint32(stateEnd, version, true);
    this.finish(stateEnd + 4);
  }

  record(slot: number, record: RecordFields): void {
    const at = this.#beginEvent(BatchItem.record, slot, record);
    this.view.setUint32(at + 28, record.input, true);
    this.view.setUint32(at + 32, record.timestamp < record.watermark ? LATE : 0, true);
    this.i64(at + 36, record.offset);
    this.finish(this.headers(this.bytes(at + 44, record.value), record.headers));
  }

  timer(slot: number, timer: TimerFields): void {
    const at = this.#beginEvent(BatchItem.timer, slot, timer);
    this.view.setUint32(at + 28, timer.clock, true);
    this.finish(this.bytes(at + 32, timer.name));
  }

  #beginEvent(kind: number, slot: number, { attempt, timestamp, watermark }: Common): number {
    const at = this.begin(kind);
    this.view.setUint32(at, slot, true);
    this.view.setUint32(at + 4, 0, true);
    this.view.setUint32(at + 8, attempt, true);
    this.i64(at + 12, timestamp);
    this.i64(at + 20, watermark);
    return at;
  }
}

export function readEffects(buffer: Uint8Array): CallEffects {
  // A copy, since the guest uses its buffer again.
  const reader = new Reader(buffer.slice());
  const u32 = (at: number) => reader.view.getUint32(at, true);
  const effects: CallEffects = { outputs: [], states: [], timers: [] };

  for (let item = 0; item < buffer.length; item += ITEM_HEAD_BYTES + u32(item + 1)) {
    const at = item + ITEM_HEAD_BYTES;
    switch (buffer[item]) {
      case EffectItem.output:
        effects.outputs.push({
          event: u32(at),
          output: u32(at + 4),
          timestamp: reader.i64(at + 8),
          key: reader.bytes(at + 16),
          value: reader.bytes(reader.end),
          headers: reader.headers(reader.end),
        });
        break;
      case EffectItem.state:
        effects.states.push({ slot: u32(at), state: reader.bytes(at + 4) });
        break;
      case EffectItem.failure:
        effects.failure = { event: u32(at), verdict: u32(at + 4), message: reader.text(at + 8) };
        break;
      case EffectItem.timer:
        effects.timers.push({
          slot: u32(at),
          clock: u32(at + 4),
          timestamp: reader.i64(at + 8),
          delay: reader.i64(at + 16),
          name: reader.text(at + 24),
        });
        break;
      case EffectItem.stop:
        effects.stop = u32(at);
        break;
      default:
        throw new Error(`the effects have an item of the unknown kind ${buffer[item]}`);
    }
  }
  return effects;
}
