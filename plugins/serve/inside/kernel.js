// Runs in a sandbox, and keeps a JavaScript context's state. cell.h gives the protocol. Requests come on descriptor 3.
(() => {
  const fs = require('fs'), util = require('util'), vm = require('vm');
  const session = new (require('inspector').Session)();
  const PIECE = 3900, VALUE = Symbol.for('cordon.value');
  let mark = '', abandon = () => {};

  const write = (stream, text) => (stream ? process.stderr : process.stdout).write(text);
  const say = (stream, text) => write(stream, `${mark}${text}\n`);
  const escape = (c) => '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0');

  function send(message) {
    const text = JSON.stringify(message).replace(/[^ -~]/g, escape);
    for (let at = 0; at < text.length; at += PIECE) say(0, '+' + text.slice(at, at + PIECE));
    say(0, '.');
  }

  function report(error) {
    const real = error instanceof Error;
    const traceback = real ? String(error.stack).split(/\n.*\(node:inspector/)[0] : util.inspect(error);
    send({ type: 'error', name: real ? error.name : 'Error', value: real ? error.message : traceback, traceback });
  }

  function display(value, main = false) {
    const result = { type: 'result', is_main_result: main, text: util.inspect(value) };
    try {
      if (Array.isArray(value) || value?.constructor === Object) result.json = JSON.parse(JSON.stringify(value));
    } catch {}
    send(result);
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

  // A script cannot hold `import` statements, so each becomes a declaration.
  const withoutImports = (code) =>
    code.replace(/^import\s+(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?\s*from\s*(['"][^'"]+['"])/gm,
      (_, first, all, names, from) =>
        [first && `{ default: ${first} }`, all, names && `{ ${names.replace(/\s+as\s+/g, ': ')} }`]
          .filter(Boolean).map((target) => `var ${target} = await importModule(${from})`).join('; '));

  async function run(code) {
    let answer;
    globalThis[VALUE] = () => {
      answer = post('Runtime.evaluate', { expression: withoutImports(code), replMode: true, objectGroup: 'cell' });
      answer.catch(() => {});
    };
    vm.runInThisContext('globalThis[Symbol.for("cordon.value")]()', { breakOnSigint: true });
    const { result, exceptionDetails } = await answer;
    const [found] = await fetchValue(exceptionDetails?.exception ?? result);
    if (exceptionDetails) throw found;
    const value = await found;
    if (value !== undefined) display(value, true);
  }

  async function serve([cellMark, code, ...entries]) {
    mark = cellMark;
    const before = entries.map((entry) => {
      const [name] = entry.split('=', 1), old = process.env[name];
      process.env[name] = entry.slice(name.length + 1);
      return [name, old];
    });
    say(0, '<');
    say(1, '<');
    await Promise.race([run(code), new Promise((_, reject) => (abandon = reject))]).catch(report);
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' });
    for (const [name, old] of before.reverse()) old === undefined ? delete process.env[name] : (process.env[name] = old);
    say(0, '>');
    say(1, '>');
  }

  async function main() {
    let held = Buffer.alloc(0), fields = [];
    for await (const chunk of new (require('net').Socket)({ fd: 3, writable: false })) {
      held = Buffer.concat([held, chunk]);
      for (let line, end; (line = held.indexOf(10)) >= 0 && (end = line + 1 + Number(held.subarray(0, line))) <= held.length; ) {
        const field = held.subarray(line + 1, end).toString();
        held = held.subarray(end);
        if (field || fields.length < 2) fields.push(field);
        else await serve(fields.splice(0));
      }
    }
    process.exit();
  }

  session.connect();
  Object.assign(globalThis, { display: (value) => display(value), importModule: (name) => import(name) });
  process.on('SIGINT', () => abandon(new Error('interrupted')));
  process.on('uncaughtException', (error) => write(1, `Uncaught ${util.inspect(error)}\n`));
  main();
})();
