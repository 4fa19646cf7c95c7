// Text and bytes on their way to the library, which gets a copy. One large copy would hold up the event loop.
import { isArrayBuffer } from "node:util/types";
import { CordonError } from "./errors.js";

export type Content = string | ArrayBufferView | ArrayBuffer;

const PIECE = 4 << 20;

export function isContent(given: unknown): given is Content {
  return typeof given === "string" || ArrayBuffer.isView(given) || isArrayBuffer(given);
}

export function bytesOf(content: Content): Uint8Array {
  if (!isContent(content)) throw new CordonError("invalid", "expected a string or bytes");
  if (typeof content === "string") return Buffer.from(content);
  if (ArrayBuffer.isView(content)) return new Uint8Array(content.buffer, content.byteOffset, content.byteLength);
  return new Uint8Array(content);
}

export function isLarge(content: Content): boolean {
  return isContent(content) && (typeof content === "string" ? content.length : content.byteLength) > PIECE;
}

export function* pieces(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += PIECE) yield bytes.subarray(at, at + PIECE);
}
