// Reads the buffer that the broker gives to `process`.

import { ITEM_HEAD_BYTES, type Reader } from "./wire.ts";

export const BatchItem = { key: 1, record: 2, timer: 3 } as const;
export const Clock = { cancelled: 0, event: 1, wall: 2 } as const;
export const LATE = 1;

export interface Key {
  readonly key: Uint8Array | null;
  readonly state: Uint8Array | null;
  readonly version: number;
}

interface Common {
  readonly slot: number;
  readonly partition: number;
  readonly attempt: number;
  readonly timestamp: number;
  readonly watermark: number;
}

export interface RecordEvent extends Common {
  readonly isTimer: false;
  readonly input: number;
  readonly flags: number;
  readonly offset: number;
  readonly value: Uint8Array | null;
  /** Where the headers are in the batch. Few functions read them. */
  readonly headersAt: number;
}

export interface TimerEvent extends Common {
  readonly isTimer: true;
  readonly clock: number;
  readonly name: string;
}

export type Event = RecordEvent | TimerEvent;

export class Batch {
  readonly reader: Reader;
  /** By slot: those of the events that have been read. */
  readonly keys: Key[] = [];
  #at = 0;

  constructor(reader: Reader) {
    this.reader = reader;
  }

  /** One at a time, so that each is garbage while collecting it is still cheap. */
  nextEvent(): Event | undefined {
    const { reader } = this;
    while (this.#at < reader.buffer.length) {
      const kind = reader.buffer[this.#at];
      const at = this.#at + ITEM_HEAD_BYTES;
      this.#at = at + reader.view.getUint32(at - 4, true);
      if (kind === BatchItem.record) return readRecord(reader, at);
      if (kind === BatchItem.timer) return readTimer(reader, at);
      if (kind === BatchItem.key) this.keys.push(readKey(reader, at));
    }
    return undefined;
  }
}

function readKey(reader: Reader, at: number): Key {
  return { key: reader.bytes(at), state: reader.bytes(reader.end), version: reader.view.getUint32(reader.end, true) };
}

function readRecord(reader: Reader, at: number): RecordEvent {
  const { view } = reader;
  return {
    isTimer: false,
    slot: view.getUint32(at, true),
    partition: view.getUint32(at + 4, true),
    attempt: view.getUint32(at + 8, true),
    timestamp: reader.i64(at + 12),
    watermark: reader.i64(at + 20),
    input: view.getUint32(at + 28, true),
    flags: view.getUint32(at + 32, true),
    offset: reader.i64(at + 36),
    value: reader.bytes(at + 44),
    headersAt: reader.end,
  };
}

function readTimer(reader: Reader, at: number): TimerEvent {
  const { view } = reader;
  return {
    isTimer: true,
    slot: view.getUint32(at, true),
    partition: view.getUint32(at + 4, true),
    attempt: view.getUint32(at + 8, true),
    timestamp: reader.i64(at + 12),
    watermark: reader.i64(at + 20),
    clock: view.getUint32(at + 28, true),
    name: reader.text(at + 32),
  };
}
