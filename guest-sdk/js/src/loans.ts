// The bytes that a component gets from the broker, which last for one call.
//
// The engine lets more than 50 MiB of dead buffers pile up before it collects them, which would take a healthy function
// past its memory limit. So these are freed as each call ends.

/** The engine keeps a buffer of up to this size within its object, so there is nothing to free. */
const INLINE_BYTES_MAX = 96;

export class Loans {
  #buffers: ArrayBuffer[] = [];

  /** Returns a view of its own: the bindings run in another realm, whose arrays fail `instanceof Uint8Array` here. */
  take(bytes: Uint8Array): Uint8Array {
    if (bytes.length > INLINE_BYTES_MAX) this.#buffers.push(bytes.buffer as ArrayBuffer);
    return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  takeOptional(bytes: Uint8Array | undefined): Uint8Array | undefined {
    return bytes && this.take(bytes);
  }

  freeAll(): void {
    this.#buffers.forEach((buffer) => {
      if (!buffer.detached) buffer.transfer(0);
    });
    this.#buffers = [];
  }
}
