// @ts-check
// npm's install script. It puts Cordon and the addon in core/node/native: a copy of the Cordon that is installed in
// $CORDON_PREFIX, or else one built from the package's source.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism, tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const HERE = dirname(fileURLToPath(import.meta.url));
const TOP = resolve(HERE, "../..");
const SOURCES = ["backends", "build-aux", "conf", "core", "docs", "examples", "plugins", "tests"];
const TOP_FILES = ["configure.ac", "Makefile.am", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"];
const IS_MAC = process.platform === "darwin";
const LIBRARY = IS_MAC ? "lib/libcordon.0.dylib" : "lib/libcordon.so.0";

/** @returns {string} */
function neededPackages() {
  const names = ["conf", "core", "backends", "plugins"].flatMap((top) => {
    const paths = readdirSync(join(TOP, top), { recursive: true, encoding: "utf8" });
    const lists = paths.filter((path) => basename(path) === "packages.build");
    return lists.flatMap((path) => readFileSync(join(TOP, top, path), "utf8").replace(/#.*/g, "").split(/\s+/));
  });
  return [...new Set(names)].join(" ").trim();
}

/** @type {(directory: string, program: string, ...words: string[]) => void} */
function run(directory, program, ...words) {
  if (spawnSync(program, words, { cwd: directory, stdio: "inherit" }).status === 0) return;
  const command = [program, ...words.slice(0, 2)].join(" ");
  throw new Error(`\`${command}\` failed. On Debian or Ubuntu it needs: apt-get install ${neededPackages()}`);
}

/** Builds in a copy, since make takes no spaces in paths. Returns the prefix. @type {(scratch: string) => string} */
function build(scratch) {
  const source = join(scratch, "source");
  const filter = (/** @type {string} */ path) => !["node_modules", "native"].includes(basename(path));
  for (const name of [...SOURCES, ...TOP_FILES]) {
    cpSync(join(TOP, name), join(source, name), { recursive: true, filter });
  }
  run(source, "autoreconf", "-if");
  run(source, "./configure", "-q", "--prefix=/usr/local", "--sysconfdir=/etc", "--disable-dependency-tracking");
  run(source, "make", "-s", `-j${availableParallelism()}`);
  run(source, "make", "-s", "install", `DESTDIR=${scratch}/root`);
  return join(scratch, "root/usr/local");
}

/** For libraries.c. Of the commands among the plugins, Node loads none. @type {(directory: string) => string} */
function pluginLibraries(directory) {
  if (IS_MAC) return "";
  const plugins = readdirSync(directory).filter((name) => name.endsWith(".so") && name !== "serve.so");
  const dynamic = execFileSync("readelf", ["-d", ...plugins], { cwd: directory, encoding: "utf8" });
  const names = new Set(dynamic.match(/(?<=NEEDED.*\[)lib(?!cordon)[^\]]+/g));
  return [...names].map((name) => `"${name}",`).join("");
}

/** @type {(prefix: string, target: string) => void} */
function assemble(prefix, target) {
  if (!existsSync(join(prefix, LIBRARY))) throw new Error(`no Cordon is installed in ${prefix}`);
  for (const part of ["bin/cordon", LIBRARY, "lib/cordon", "share/cordon/conf"]) {
    cpSync(join(prefix, part), join(target, part), { recursive: true, dereference: true });
  }
  const headers = join(dirname(createRequire(import.meta.url).resolve("node-api-headers")), "include");
  const sources = readdirSync(HERE).filter((name) => name.endsWith(".c"));
  const compiling = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden"];
  compiling.push(`-DPLUGIN_LIBRARIES=${pluginLibraries(join(target, "lib/cordon"))}`);
  const includes = [`-I${TOP}/core`, `-I${prefix}/include`, `-I${headers}`];
  // The addon stays loaded when a worker ends, since a thread may still be in it.
  const linking = IS_MAC
    ? ["-bundle", "-undefined", "dynamic_lookup", "-Wl,-rpath,@loader_path"]
    : ["-shared", "-Wl,-z,nodelete,-z,relro,-z,now,-rpath,$ORIGIN"];
  const [compiler = "cc", ...own] = `${process.env.CC || "cc"} ${process.env.CFLAGS ?? ""}`.trim().split(/\s+/);
  const output = ["-o", join(target, "lib/cordon.node"), join(target, LIBRARY), "-ldl"];
  run(HERE, compiler, ...own, ...compiling, ...includes, ...linking, ...sources, ...output);
}

// For a git URL, npm runs this in its clone too, only to pack that. One build is enough.
if (process.env._PACOTE_NO_PREPARE_ && basename(dirname(TOP)) !== "node_modules") process.exit();

const scratch = mkdtempSync(join(tmpdir(), "cordon-build-"));
const fresh = join(HERE, "native.new");
try {
  const given = process.env.CORDON_PREFIX;
  rmSync(fresh, { recursive: true, force: true });
  assemble(given ? resolve(process.env.INIT_CWD ?? ".", given) : build(scratch), fresh);
  rmSync(join(HERE, "native"), { recursive: true, force: true });
  renameSync(fresh, join(HERE, "native"));
} catch (failure) {
  console.error(`cordon-sandbox: ${failure instanceof Error ? failure.message : String(failure)}`);
  process.exitCode = 1;
} finally {
  for (const path of [scratch, fresh]) rmSync(path, { recursive: true, force: true });
}
