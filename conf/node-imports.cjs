// Loaded before code that lies beside it, in a temporary directory. Its relative imports then start at the workspace.
const fs = require("fs"), path = require("path"), url = require("url"), Module = require("module");
const main = path.join(__dirname, "main.js");
const workspace = path.dirname(fs.readlinkSync(path.join(__dirname, "node_modules")));
const relative = /^\.\.?(\/|$)/;

const resolveFilename = Module._resolveFilename;
Module._resolveFilename = function (request, parent, isMain, options) {
  const moved = parent?.filename === main && !options?.paths && relative.test(request);
  return resolveFilename.call(this, moved ? path.join(workspace, request) : request, parent, isMain, options);
};

// A hook for `import` costs a thread, so only code that may need it gets one.
if (/\bimport\s*\(|\b(import|from)\s*["']\./.test(fs.readFileSync(main, "utf8")) && require("worker_threads").isMainThread) {
  const [from, to] = [main, path.join(workspace, "main.js")].map((file) => JSON.stringify(url.pathToFileURL(file)));
  const hook = `export const resolve = (name, context, next) =>
    next(context.parentURL === ${from} && ${relative}.test(name) ? new URL(name, ${to}).href : name, context)`;
  Module.register?.(`data:text/javascript,${encodeURIComponent(hook)}`);
}
