// Makes every way of waiting for a streamed run wait for one more step.
import { Readable } from "node:stream";
import type { ReadableStream as NodeReadableStream } from "node:stream/web";

interface Streamed {
  completed: Promise<void>;
  toStream(): unknown;
  toTextStream(): unknown;
}

/** The same chunks, but it ends, fails or is cancelled only after `finished`. */
function endAfter(source: unknown, finished: Promise<void>): ReadableStream {
  const reader = (source as ReadableStream<unknown>).getReader();
  const stream = {
    async pull(controller: ReadableStreamDefaultController): Promise<void> {
      const { done, value } = await reader.read().catch(async (failure: unknown) => {
        await finished;
        throw failure;
      });
      if (!done) return controller.enqueue(value);
      await finished;
      controller.close();
    },
    async cancel(reason: unknown): Promise<void> {
      await reader.cancel(reason);
      await finished;
    },
  };
  return new ReadableStream(stream, { highWaterMark: 0 });
}

/** `finished` must settle after the run's own `completed`. */
export function extendStreamed(result: Streamed, finished: Promise<void>): void {
  const ownEvents = result.toStream.bind(result);
  const ownText = result.toTextStream.bind(result);
  let events: ReadableStream | undefined;
  const toStream = (): ReadableStream => (events ??= endAfter(ownEvents(), finished));

  function toTextStream({ compatibleWithNodeStreams = false } = {}): unknown {
    const text = endAfter(ownText(), finished);
    return compatibleWithNodeStreams ? Readable.fromWeb(text as NodeReadableStream) : text;
  }

  // The caller may wait in another of these ways.
  finished.catch(() => {});
  Object.defineProperties(result, {
    completed: { value: finished },
    toStream: { value: toStream },
    toTextStream: { value: toTextStream },
    [Symbol.asyncIterator]: { value: () => toStream()[Symbol.asyncIterator]() },
  });
}
