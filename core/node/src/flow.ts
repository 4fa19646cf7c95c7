// Between a command's sockets and the streams or callbacks of its caller, which are left open.
import type { Socket } from "node:net";
import { finished, Readable } from "node:stream";
import { bytesOf, isContent } from "./content.js";
import { CordonError } from "./errors.js";
import type { Output, StartOptions } from "./request.js";

function ignore(): void {}

function write(stream: NodeJS.WritableStream, chunk: Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    stream.write(chunk, (failure) => {
      if (!failure) return resolve();
      // The stream emits it next, which with no listener would end the program.
      stream.once("error", ignore);
      reject(failure);
    });
  });
}

async function deliver(output: Exclude<Output, number>, chunk: Buffer): Promise<unknown> {
  if (typeof output === "function") return output(chunk);
  if ("write" in output) return write(output, chunk);
  const writer = output.getWriter();
  const written = writer.write(chunk);
  // At once, since the other output may go to the same stream.
  writer.releaseLock();
  return written;
}

export async function drain(socket: Socket | null, output: StartOptions["stdout"]): Promise<void> {
  if (!socket || output === undefined || typeof output === "symbol" || typeof output === "number") return;
  for await (const chunk of socket) await deliver(output, chunk as Buffer);
}

/** A source that fails, or is cut short, must not look like one that has ended. */
export function feed(socket: Socket, given: unknown, fail: (cause: unknown) => void): void {
  if (isContent(given)) return void socket.end(bytesOf(given));
  const source = given instanceof Readable ? given : Readable.from(given as AsyncIterable<unknown>);
  const send = (chunk: unknown): void => {
    if (!isContent(chunk)) fail(new CordonError("invalid", "stdin gave a chunk that is neither text nor bytes"));
    else if (!socket.write(bytesOf(chunk))) source.pause();
  };
  const stopWatching = finished(source, { writable: false }, (failure) => (failure ? fail(failure) : socket.end()));
  source.on("data", send).resume();
  socket.on("drain", () => source.resume());
  socket.once("close", () => {
    source.off("data", send).pause();
    stopWatching();
    if (source !== given) source.on("error", ignore).destroy();
  });
}
