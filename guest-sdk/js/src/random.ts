/** Chris Doty-Humphrey's SFC32 generator. What it gives follows from the seed, and is not secret. */
export class Random {
  #a = 0;
  #b = 0;
  #c = 0;
  #counter = 1;

  constructor(seed: Uint8Array) {
    for (let i = 0; i < seed.length; i++) {
      this.#c ^= Math.imul(seed[i] + 1, 0x9e3779b1);
      this.word();
    }
    // Seeds that differ only in their last byte need a few rounds to drift apart.
    for (let i = 0; i < 12; i++) this.word();
  }

  word(): number {
    const word = (this.#a + this.#b + this.#counter++) | 0;
    this.#a = this.#b ^ (this.#b >>> 9);
    this.#b = (this.#c + (this.#c << 3)) | 0;
    this.#c = (((this.#c << 21) | (this.#c >>> 11)) + word) | 0;
    return word >>> 0;
  }

  /** From 0 and below 1, with 53 random bits. */
  fraction(): number {
    return ((this.word() >>> 11) * 2 ** 32 + this.word()) / 2 ** 53;
  }

  fill<View extends ArrayBufferView>(view: View): View {
    const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
    for (let i = 0; i < bytes.length; i++) bytes[i] = this.word();
    return view;
  }

  /** Of version 4. */
  uuid(): string {
    return "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, (digit) =>
      (digit === "x" ? this.word() & 15 : 8 | (this.word() & 3)).toString(16),
    );
  }
}
