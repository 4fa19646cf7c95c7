// Files' names need not be UTF-8. As in Python, each stray byte becomes a lone surrogate, and turns back on its way in.
import { isUtf8 } from "node:buffer";

const FIRST_ESCAPE = 0xdc00;
const ESCAPE = /([\udc80-\udcff])/u;

export type RawName = string | Buffer;

export function decodeName(name: RawName): string {
  if (typeof name === "string" || isUtf8(name)) return name.toString();
  let text = "";
  for (let at = 0; at < name.length; ) {
    const size = [1, 2, 3, 4].find((each) => isUtf8(name.subarray(at, at + each)));
    text += size ? name.toString("utf8", at, at + size) : String.fromCharCode(FIRST_ESCAPE + name.readUInt8(at));
    at += size ?? 1;
  }
  return text;
}

export function encodeName(name: string): RawName {
  if (!ESCAPE.test(name)) return name;
  const pieces = name.split(ESCAPE).map((piece) => {
    return ESCAPE.test(piece) ? Buffer.of(piece.charCodeAt(0) - FIRST_ESCAPE) : Buffer.from(piece);
  });
  return Buffer.concat(pieces);
}
