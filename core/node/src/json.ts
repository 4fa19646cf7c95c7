// JSON to and from the library, which spells its members in snake case.
import { CordonError } from "./errors.js";

/** JSON.stringify() would turn these into nothing, and a rule or limit would vanish with them. */
function refuseLoss(name: string, value: unknown): unknown {
  const isLost =
    typeof value === "function" ||
    typeof value === "symbol" ||
    value instanceof Set ||
    value instanceof Map ||
    value instanceof RegExp ||
    value instanceof Promise ||
    (typeof value === "number" && !Number.isFinite(value));
  if (isLost) throw new CordonError("invalid", `the value of '${name}' cannot be written as JSON`);
  return value;
}

export function toJson(value: unknown): string {
  return JSON.stringify(value, refuseLoss);
}

/** Renames the object's own members, and none deeper: those may be a user's data. */
export function camelCase<T>(object: object): T {
  const renamed: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(object)) {
    renamed[name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase())] = value;
  }
  return renamed as T;
}

/** The list that a reply has under `member`. */
export function listIn<T>(json: string, member: string): T[] {
  const reply = JSON.parse(json) as Record<string, object[]>;
  return (reply[member] ?? []).map((item) => camelCase<T>(item));
}
