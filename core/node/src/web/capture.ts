// One stream of output. Past its limit, it keeps the head and the tail, as the library does.

const MARKER = new TextEncoder().encode("\n[... output truncated ...]\n");

function join(pieces: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(pieces.reduce((size, piece) => size + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}

export class Capture {
  readonly #limit: number;
  #pieces: Uint8Array[] = [];
  #size = 0;
  truncated = false;

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(bytes: Uint8Array): void {
    this.#pieces.push(bytes);
    this.#size += bytes.length;
    this.truncated ||= this.#size > this.#limit;
    if (this.#size > 2 * this.#limit) {
      this.#pieces = this.#ends();
      this.#size = this.#limit;
    }
  }

  #ends(): [Uint8Array, Uint8Array] {
    const whole = join(this.#pieces);
    const half = Math.floor(this.#limit / 2);
    return [whole.slice(0, half), whole.slice(half - this.#limit)];
  }

  bytes(): Uint8Array {
    if (!this.truncated) return join(this.#pieces);
    const [head, tail] = this.#ends();
    return join([head, MARKER, tail]);
  }
}
