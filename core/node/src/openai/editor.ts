// The SDK's `apply_patch`, on a session's files. The SDK itself applies each diff.
import { applyDiff, type Editor } from "@openai/agents";
import type { FileAccess } from "./access.js";

/** `locate` gives a path's absolute form, and throws if it may not be written. */
export function makeEditor(files: () => FileAccess, locate: (path: string) => string): Editor {
  const editor: Editor & { canAccessPathForEdit(path: string): boolean } = {
    // The SDK asks this, to tell the model what it may edit.
    canAccessPathForEdit(path) {
      try {
        return Boolean(locate(path));
      } catch {
        return false;
      }
    },

    async createFile({ path, diff }) {
      await files().write(locate(path), applyDiff("", diff, "create"), { exclusive: true });
      return {};
    },

    async updateFile({ path, diff, moveTo }) {
      const source = locate(path);
      const target = locate(moveTo || path);
      // Bytes that are not UTF-8 would be lost.
      const before = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await files().read(source));
      const after = applyDiff(before, diff);
      // A move first, so that the file keeps its mode, and two names for one file lose nothing.
      if (target !== source) await files().move(source, target);
      await files().write(target, after);
      return {};
    },

    async deleteFile({ path }) {
      await files().remove(locate(path));
      return {};
    },
  };
  return editor;
}
