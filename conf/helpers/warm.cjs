// Lets Node start before its code is known. core/runtimes/warm.h gives the protocol.
// It waits within --require, and then writes the script's file. Node itself runs that, as after a cold start.
const fs = require("fs"), path = require("path");
const MESSAGE_FD = 3, MARK = "cordon-warm\n", NOT_SAVED = 3;
const inside = (name) => path.join(__dirname, name);

// What is printed before the code belongs to no call.
function silently(streams, work) {
  for (const stream of streams) stream.write = () => true;
  try {
    return work();
  } finally {
    for (const stream of streams) delete stream.write;
  }
}

// Returns why it failed, if it did.
function preload() {
  for (const name of fs.readFileSync(inside("preload"), "utf8").split(" ").filter(Boolean)) {
    try {
      silently([process.stdout, process.stderr], () => require(name));
    } catch (error) {
      return `${name}: ${String(error).split("\n")[0]}`;
    }
  }
}

const signature = (file) => fs.statSync(file, { throwIfNoEntry: false })?.ctimeMs;
const failure = preload();
const loaded = Object.keys(require.cache).filter((file) => path.dirname(file) !== __dirname);
const signatures = loaded.map(signature);
// The first console.log() takes 3 ms, to load and compile what it needs.
silently([process.stdout], () => console.log("", 0));
process.stdout.write("");
const flush = fs.readFileSync(inside("flush.cjs"));
const modules = fs.readlinkSync(inside("node_modules"));
for (const name of fs.readdirSync(__dirname)) fs.unlinkSync(inside(name));
fs.rmdirSync(__dirname);

const message = fs.readFileSync(MESSAGE_FD);
fs.closeSync(MESSAGE_FD);
const kind = message.toString("latin1", 0, 1);
if (kind === "s" && failure) fs.writeSync(2, `${failure}\n`);
if (kind === "s" && !failure) fs.writeSync(1, MARK);
if (kind !== "r") process.exit(failure ? 1 : NOT_SAVED);

fs.mkdirSync(__dirname, 0o700);
fs.symlinkSync(modules, inside("node_modules"));
fs.writeFileSync(inside("flush.cjs"), flush);
const [nameEnd, codeEnd] = [message.indexOf(0), message.indexOf(0, message.indexOf(0) + 1)];
const script = inside(message.toString("utf8", 1, nameEnd));
fs.writeFileSync(script, message.subarray(nameEnd + 1, codeEnd < 0 ? message.length : codeEnd));
if (codeEnd >= 0) process.argv.push(...message.toString("utf8", codeEnd + 1).split("\0"));
// Node has noted its script's path already, but has yet to resolve it. A hook would show in stacks; its cache does not.
if (script !== process.argv[1]) module.constructor._pathCache[`${process.argv[1]}\0`] = fs.realpathSync(script);
process.argv[1] = script;
delete require.cache[__filename];
if (loaded.some((file, at) => signature(file) !== signatures[at])) for (const file of loaded) delete require.cache[file];
