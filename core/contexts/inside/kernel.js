// Runs in a sandbox, and keeps a JavaScript or TypeScript context's state. protocol.h gives the protocol. Requests come
// on descriptor 3.
(() => {
  // A cell may declare these names for itself.
  const { Array, Buffer, Error, JSON, Number, Object, Promise, String, process, setImmediate, setTimeout } = globalThis;
  const fs = require('fs'), util = require('util'), vm = require('vm');
  const session = new (require('inspector').Session)();
  const PIECE = 3900, VALUE = Symbol.for('cordon.value');
  const isTypeScript = process.argv.splice(1)[0] === 'typescript';
  let mark = '', interrupted = false, uncaught = false;

  // Bound now, since a cell may replace `write` to capture output.
  const writers = [process.stdout, process.stderr].map((stream) => stream.write.bind(stream));
  const write = (stream, text) => writers[stream](text);
  const say = (stream, text) => write(stream, `${mark}${text}\n`);
  const escape = (c) => '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0');

  function send(kind, formats) {
    say(0, '{' + kind);
    for (const [name, content] of Object.entries(formats)) {
      const text = JSON.stringify(content).replace(/[^ -~]/g, escape);
      for (let at = 0; at < text.length; at += PIECE) say(0, '+' + text.slice(at, at + PIECE));
      say(0, '=' + name);
    }
    say(0, '}');
  }

  // Returns the status that a script would have.
  function report(error) {
    const real = error instanceof Error;
    const traceback = real ? String(error.stack).split(/\n.*\(node:(?:inspector|vm)/)[0] : util.inspect(error);
    send('error', { name: real ? String(error.name) : 'Error', value: real ? String(error.message) : traceback, traceback });
    interrupted = interrupted || error?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED';
    return interrupted ? 130 : 1;
  }

  function display(value, kind) {
    const formats = { text: util.inspect(value) };
    try {
      if (Array.isArray(value) || value?.constructor === Object) formats.json = JSON.parse(JSON.stringify(value));
    } catch {}
    send(kind, formats);
  }

  // The inspector's console mode gives top-level await, and lets a later cell declare a name again.
  const post = (method, options) =>
    new Promise((resolve, reject) => session.post(method, options, (e, answer) => (e ? reject(e) : resolve(answer))));

  async function fetchValue({ objectId, value, unserializableValue }) {
    const { result } = await post('Runtime.evaluate', { expression: 'globalThis', objectGroup: 'cell' });
    await post('Runtime.callFunctionOn', {
      objectId: result.objectId,
      functionDeclaration: 'function (value) { this[Symbol.for("cordon.value")] = [value]; }',
      arguments: [{ objectId, value, unserializableValue }],
    });
    return globalThis[VALUE];
  }

  function compiles(code) {
    try {
      return Boolean(new vm.Script(`async () => {${code}\n}`));
    } catch {
      return false;
    }
  }

  const IMPORT = /\bimport\s*(?:(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?\s*from\s*)?(['"][^'"\n]+['"])/g;

  function declareImport([, first, all, names, from]) {
    const targets = [first && `{ default: ${first} }`, all, names && `{ ${names.replace(/\s+as\s+/g, ': ')} }`];
    const declarations = targets.filter(Boolean).map((target) => `var ${target} = await importModule(${from});`);
    return declarations.join(' ') || `void await importModule(${from});`;
  }

  // A script cannot hold `import` statements, so each becomes a declaration. The same words in a string or a comment
  // must stay: there, what comes before them does not compile as the start of a statement.
  function withoutImportStatements(code) {
    let done = '', at = 0;
    for (const match of code.matchAll(IMPORT)) {
      done += code.slice(at, match.index);
      at = match.index + match[0].length;
      const isStatement = compiles(done) && !compiles(done + '@');
      done += isStatement ? declareImport(match) : match[0];
    }
    return done + code.slice(at);
  }

  // The inspector has no import(). A call is where another function may stand, and a stray character may not.
  const withoutImportCalls = (code) =>
    code.replace(/(?<![\w$.])import(?=\s*\()/g, (word, at) => {
      const compilesWith = (other) => compiles(code.slice(0, at) + other + code.slice(at + word.length));
      return compilesWith('a.b') && !compilesWith('@') ? 'importModule' : word;
    });

  // A cell cannot be checked alone, since it uses the names of earlier ones. So its types are only removed.
  async function withoutTypes(code) {
    const cwd = fs.mkdtempSync(require('os').tmpdir() + '/cell');
    const options = '--noCheck --pretty false --target es2022 --module preserve --moduleDetection force';
    try {
      fs.writeFileSync(cwd + '/cell.ts', code);
      const words = [...options.split(' '), '--verbatimModuleSyntax', '--types', '', 'cell.ts'];
      await util.promisify(require('child_process').execFile)('tsc', words, { cwd });
      return fs.readFileSync(cwd + '/cell.js', 'utf8').replace(/^"use strict";/, '').replace(/export \{\};\s*$/, '');
    } catch (error) {
      const message = error.code === 'ENOENT' ? 'tsc is not installed' : error.stdout?.trim() || error.message;
      throw Object.assign(new Error(message), { name: 'CompilationError', stack: message });
    } finally {
      fs.rmSync(cwd, { recursive: true });
    }
  }

  async function run(code, directory) {
    let answer;
    if (isTypeScript) code = await withoutTypes(code);
    if (directory) process.chdir(directory);
    globalThis[VALUE] = () => {
      const expression = withoutImportCalls(withoutImportStatements(code));
      answer = post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'cell' });
      answer.catch(() => {});
    };
    vm.runInThisContext('globalThis[Symbol.for("cordon.value")]()', { breakOnSigint: true });
    const { result, exceptionDetails } = await answer;
    const [found] = await fetchValue(exceptionDetails?.exception ?? result);
    if (exceptionDetails) throw found;
    const value = await found;
    if (value !== undefined) display(value, 'last');
    return 0;
  }

  // Only Linux tells Node of its children's time, in hundredths of a second.
  function childrenMicroseconds() {
    try {
      const fields = fs.readFileSync('/proc/self/stat', 'latin1').split(') ').pop().split(' ');
      return (Number(fields[13]) + Number(fields[14])) * 10000;
    } catch {
      return 0;
    }
  }

  function sayUsage() {
    const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
    say(0, `%${userCPUTime + systemCPUTime + childrenMicroseconds()} ${maxRSS * 1024}`);
  }

  // Timers, children and the like.
  const countResources = () => process.getActiveResourcesInfo?.().length ?? 0;

  async function serve([cellMark, code, directory, ...entries]) {
    mark = cellMark;
    const before = entries.map((entry) => {
      const [name] = entry.split('=', 1), old = process.env[name];
      process.env[name] = entry.slice(name.length + 1);
      return [name, old];
    });
    interrupted = false;
    uncaught = false;
    say(0, '<');
    say(1, '<');
    const resources = countResources();
    // Nothing can stop code that awaits, or what a cell has begun. If that does not end in time, the core kills Node.
    let status = await run(code, directory).catch(report);
    // Node reports a rejection that nothing handles only on the next turn of its loop.
    await new Promise((resolve) => setImmediate(resolve));
    if (uncaught && !status) status = 1;
    while (interrupted && countResources() > resources) await new Promise((resolve) => setTimeout(resolve, 20).unref());
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' });
    for (const [name, old] of before.reverse()) old === undefined ? delete process.env[name] : (process.env[name] = old);
    sayUsage();
    say(0, '>' + status);
    say(1, '>' + status);
  }

  async function main() {
    let held = Buffer.alloc(0), fields = [];
    for await (const chunk of new (require('net').Socket)({ fd: 3, writable: false })) {
      held = Buffer.concat([held, chunk]);
      for (let line, end; (line = held.indexOf(10)) >= 0 && (end = line + 1 + Number(held.subarray(0, line))) <= held.length; ) {
        const field = held.subarray(line + 1, end).toString();
        held = held.subarray(end);
        if (field || fields.length < 3) fields.push(field);
        else await serve(fields.splice(0));
      }
    }
    process.exit();
  }

  session.connect();
  Object.assign(globalThis, { display: (value) => display(value, 'display'), importModule: (name) => import(name) });
  process.on('SIGINT', () => (interrupted = true));
  process.on('uncaughtException', (error) => {
    // An interrupt leaves the kernel's own call to the inspector without a handler.
    if (error?.code === 'ERR_INSPECTOR_COMMAND' && interrupted) return;
    uncaught = true;
    write(1, `Uncaught ${util.inspect(error)}\n`);
  });
  main();
})();
