// E2B's official clients, unchanged, against the server that the environment names. Each argument names a case.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import * as e2b from 'e2b';
import { Sandbox as Interpreter } from '@e2b/code-interpreter';
import { out, runCases, until, visit } from './helpers.mjs';

const { Sandbox } = e2b;

const cases = {
  async lifecycle() {
    const first = await Sandbox.create({ metadata: { 'a b': 'c&d=%41' }, envs: { GIVEN: 'é' }, timeoutMs: 60000 });
    const second = await Sandbox.create();
    assert.equal(await out(first, 'echo $GIVEN; whoami; pwd'), 'é\nuser\n/home/user\n');
    const info = await first.getInfo();
    assert.deepEqual([info.state, info.metadata], ['running', { 'a b': 'c&d=%41' }]);
    assert(Math.abs(info.endAt - info.startedAt - 60000) < 5000);
    const ids = async (options) => (await Sandbox.list(options).nextItems()).map((each) => each.sandboxId);
    assert.deepEqual(await ids({ query: { metadata: info.metadata } }), [first.sandboxId]);
    assert.deepEqual(await ids({ query: { state: ['paused'] } }), []);
    const pages = Sandbox.list({ limit: 1 }), seen = [];
    while (pages.hasNext) seen.push((await pages.nextItems()).map((each) => each.sandboxId));
    assert.deepEqual(seen, [[second.sandboxId], [first.sandboxId]]);

    await first.files.write('note', 'kept');
    const again = await Sandbox.connect(first.sandboxId, { timeoutMs: 600000 });
    assert.equal(await again.files.read('note'), 'kept');
    assert((await again.getInfo()).endAt > Date.now() + 500000);
    assert.equal(await second.files.exists('note'), false);

    const doomed = await first.commands.run('sleep 100', { background: true });
    await first.setTimeout(1);
    await assert.rejects(doomed.wait(), e2b.TimeoutError);
    assert.deepEqual([await first.isRunning(), await second.isRunning()], [false, true]);
    await assert.rejects(Sandbox.connect(first.sandboxId), e2b.NotFoundError);
    assert.deepEqual([await Sandbox.kill(second.sandboxId), await Sandbox.kill(second.sandboxId)], [true, false]);
    assert.deepEqual(await ids(), []);
    await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + 'f'.repeat(40) }), e2b.AuthenticationError);
    await assert.rejects(Sandbox.create('absent'), /template 'absent' not found; this server has base/);
  },

  async commands() {
    const box = await Sandbox.create();
    assert.equal(await out(box, 'echo $A; pwd', { envs: { A: 'b c' }, cwd: '/tmp', user: 'user' }), 'b c\n/tmp\n');
    await assert.rejects(box.commands.run('echo bad >&2; exit 3'), { exitCode: 3, stderr: 'bad\n' });
    await assert.rejects(box.commands.run('true', { cwd: '/absent' }), e2b.InvalidArgumentError);
    assert.equal((await out(box, 'seq 300000')).length, 1988895);
    await assert.rejects(box.commands.run('sleep 98', { timeoutMs: 300 }), e2b.TimeoutError);
    await until(async () => !(await box.commands.list()).length);

    let heard = '';
    const cat = await box.commands.run('echo $$; cat', { background: true, stdin: true, onStdout: (text) => (heard += text) });
    await until(() => heard === `${cat.pid}\n`);
    assert.deepEqual((await box.commands.list()).map((each) => [each.pid, each.cmd]), [[cat.pid, '/bin/bash']]);
    await cat.disconnect();
    const joined = await box.commands.connect(cat.pid);
    await box.commands.sendStdin(cat.pid, 'héllo');
    await box.commands.closeStdin(cat.pid);
    assert.equal((await joined.wait()).stdout, 'héllo');

    const sleeper = await box.commands.run('sleep 99', { background: true });
    assert.deepEqual([await sleeper.kill(), await sleeper.kill()], [true, false]);
    await assert.rejects(sleeper.wait(), { exitCode: -1, error: 'signal: killed' });
    await box.git.init('repository');
    await box.files.write('repository/file', 'text');
    assert.equal((await box.git.status('repository')).untrackedCount, 1);
  },

  async terminals() {
    const box = await Sandbox.create();
    let screen = '';
    const terminal = await box.pty.create({ cols: 91, rows: 17, onData: (data) => (screen += Buffer.from(data)) });
    const type = (text) => box.pty.sendInput(terminal.pid, Buffer.from(text));
    await type('stty size\n');
    await until(() => screen.includes('17 91\r\n'));
    await box.pty.resize(terminal.pid, { cols: 50, rows: 10 });
    await type('stty size; sh -c "echo ready$((1 + 1)); exec sleep 99"\n');
    await until(() => screen.includes('10 50\r\n') && screen.includes('ready2'));
    await type('\x03');
    await until(() => screen.includes('^C'));
    await type('exit 7\n');
    await assert.rejects(terminal.wait(), { exitCode: 7 });
    const other = await box.pty.create({ cols: 80, rows: 24, onData() {} });
    assert.equal(await box.pty.kill(other.pid), true);
    assert.deepEqual(await box.commands.list(), []);
  },

  async files() {
    const box = await Sandbox.create(), { files } = box, bytes = randomBytes(3 << 20);
    assert.deepEqual({ ...(await files.write('a/b/é "q".txt', 'text')), metadata: undefined },
      { name: 'é "q".txt', path: '/home/user/a/b/é "q".txt', type: 'file', metadata: undefined });
    await files.write([{ path: '/tmp/x/"one"', data: '' }, { path: '-rf\n$(two) ', data: new Blob([bytes]) }]);
    assert.equal(await files.read('/tmp/x/"one"'), '');
    assert(bytes.equals(await files.read('-rf\n$(two) ', { format: 'bytes' })));
    await files.write('~/packed', new Blob([bytes]), { gzip: true });
    await files.write('/workspace/streamed', new Blob([bytes]).stream());
    await box.commands.run('cmp packed /workspace/streamed; ln -s a/b link; ln -s nowhere dangling; chmod 640 packed');
    assert(bytes.equals(Buffer.from(await new Response(await files.read('packed', { format: 'stream' })).arrayBuffer())));

    const { modifiedTime, ...info } = await files.getInfo('packed');
    assert.deepEqual([info.size, info.mode, info.permissions, info.owner, info.type], [3 << 20, 0o640, '-rw-r-----', 'user', 'file']);
    assert(Math.abs(modifiedTime - Date.now()) < 120000);
    const link = await files.getInfo('link');
    assert.deepEqual([link.type, link.symlinkTarget], ['dir', '/home/user/a/b']);
    const names = async (...given) => (await files.list(...given)).map((each) => each.path.replace('/home/user/', ''));
    assert.deepEqual(await names('.'), ['-rf\n$(two) ', 'a', 'dangling', 'link', 'packed']);
    assert.deepEqual(await names('a', { depth: 2 }), ['a/b', 'a/b/é "q".txt']);
    assert.deepEqual(await names('link'), ['link/é "q".txt']);
    assert((await names('/')).includes('/usr'));
    assert.deepEqual([await files.makeDir('new/deep'), await files.makeDir('new/deep')], [true, false]);
    assert.equal((await files.rename('a', 'moved/here')).path, '/home/user/moved/here');
    await files.remove('moved');
    await files.remove('moved');
    assert.deepEqual([await files.exists('moved'), await files.exists('new')], [false, true]);
    for (const absent of [() => files.read('no'), () => files.list('no'), () => files.getInfo('no'), () => files.rename('no', 'x')])
      await assert.rejects(absent, e2b.NotFoundError);
    for (const wrong of [() => files.read('new'), () => files.write('new', ''), () => files.list('packed'), () => files.makeDir('packed')])
      await assert.rejects(wrong, e2b.InvalidArgumentError);
    await assert.rejects(files.write('/usr/mine', 'x'), /Read-only|denied/);

    const form = new FormData();
    form.append('file', new Blob(['0123456789']), 'ignored');
    assert.equal((await fetch(await box.uploadUrl('signed'), { method: 'POST', body: form })).status, 200);
    const signed = await box.downloadUrl('signed', { useSignatureExpiration: 100 });
    assert.equal(await (await fetch(signed)).text(), '0123456789');
    for (const [range, part] of [['2-4', '234'], ['7-', '789'], ['-2', '89']])
      assert.equal(await (await fetch(signed, { headers: { range: `bytes=${range}` } })).text(), part);
    assert.equal((await fetch(signed.replace('path=signed', 'path=packed'))).status, 401);
    assert.equal((await fetch(signed, { method: 'POST', body: form })).status, 401);
    const late = await fetch(await box.downloadUrl('signed', { useSignatureExpiration: -100 }));
    assert.deepEqual(await late.json(), { code: 401, message: 'signature is already expired' });

    const events = [];
    const watch = await files.watchDir('new', (event) => events.push(event), { recursive: true, includeEntry: true });
    await files.write('new/deep/file', 'x');
    await until(() => events.some((event) => event.type === 'write' && event.entry?.size === 1));
    await files.remove('new/deep/file');
    await until(() => events.at(-1).type === 'remove');
    assert.deepEqual([events[0].type, events[0].name], ['create', 'deep/file']);
    await watch.stop();
    await until(async () => (await out(box, 'pgrep -cx python3; true')) === '0\n');
    await assert.rejects(files.watchDir('no', () => {}), e2b.NotFoundError);
  },

  async ports() {
    const program = `
      require('http').createServer(async (request, reply) => {
        const body = Buffer.concat(await request.toArray());
        reply.writeHead(body.length ? 201 : 200, { 'set-cookie': ['a=1', 'b=2'] });
        reply.end(body.length ? body : JSON.stringify([request.method, request.url, request.headers]));
      }).on('upgrade', (request, socket) => {
        socket.write('HTTP/1.1 101 Switching Protocols\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\\r\\nhello ');
        socket.pipe(socket);
      }).listen(3000, process.argv[1])`;
    const [open, closed] = [await Sandbox.create(), await Sandbox.create({ network: { allowPublicTraffic: false } })];
    assert.match((await visit(open, 3000, '/')).text, /"code":502.*port is not open/);
    await open.commands.run('node -e "$P" 127.0.0.1', { envs: { P: program }, background: true });
    await closed.commands.run(`node -e "$P" ${process.env.ANY_ADDRESS ?? '::'}`, { envs: { P: program }, background: true });
    await until(async () => (await visit(open, 3000, '/')).status === 200);
    const key = process.env.E2B_API_KEY;
    const reply = await visit(open, 3000, '/a/../b%20?c=%00', { method: 'PATCH', headers: { 'x-mine': 'kept', 'x-api-key': key, authorization: `bearer ${key}` } });
    const [method, target, headers] = JSON.parse(reply.text);
    assert.deepEqual([method, target, headers['x-mine'], reply.text.includes(key)], ['PATCH', '/a/../b%20?c=%00', 'kept', false]);
    assert.deepEqual([headers.host, reply.headers['set-cookie']], [open.getHost(3000), ['a=1', 'b=2']]);
    const body = randomBytes(3 << 20);
    assert(body.equals((await visit(open, 3000, '/', { method: 'POST', body })).data));
    assert.equal((await visit(open, 3000, '/', { method: 'HEAD' })).status, 200);

    const upgrade = { headers: { connection: 'Upgrade', upgrade: 'websocket' } };
    const { socket, head } = await visit(open, 3000, '/', upgrade);
    const echoed = [head];
    socket.on('data', (data) => echoed.push(data)).write(body);
    await until(() => echoed.reduce((sum, data) => sum + data.length, 0) > body.length + 5);
    assert(Buffer.concat(echoed).equals(Buffer.concat([Buffer.from('hello '), body])));
    const held = (await visit(open, 3000, '/', upgrade)).socket;
    await open.kill();
    await held.toArray();

    const token = (box) => ({ headers: { 'e2b-traffic-access-token': box.trafficAccessToken } });
    await until(async () => (await visit(closed, 3000, '/', token(closed))).status === 200);
    assert.deepEqual([(await visit(closed, 3000, '/')).status, (await visit(closed, 3000, '/', token(open))).status], [403, 403]);
  },

  async python() {
    const box = await Interpreter.create({ envs: { OWN: 'sandbox' } });
    const text = async (code, options) => {
      const execution = await box.runCode(code, options);
      assert.equal(execution.error, undefined);
      return execution.text;
    };
    await box.files.write([{ path: 'ast.py', data: 'raise SystemExit' }, { path: 'mine.py', data: '' }]);
    await text('import mine, os, sys\nx = 41\ndef f(): return x + 1');
    const second = await box.runCode('print("é😀" * 50000); os.system("echo child"); print("oops", file=sys.stderr); f()');
    assert.deepEqual([second.text, second.executionCount, second.logs.stderr.join('')], ['42', 2, 'oops\n']);
    assert(second.logs.stdout.join('') === 'é😀'.repeat(50000) + '\nchild\n');
    const { error } = await box.runCode('y = 1\n1 / 0');
    assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero']);
    assert.match(error.traceback, /^Traceback.*\n  File "<cell 3>", line 2.*\n    1 \/ 0/);
    for (const [code, name] of [['def', 'SyntaxError'], ['input()', 'EOFError'], ['sys.exit(2)', 'SystemExit']])
      assert.equal((await box.runCode(code)).error.name, name);
    assert.equal(await text('import asyncio\nawait asyncio.sleep(0)\nx + y'), '42');
    assert.equal(await text(`len("${'x'.repeat(500000)}")`), '500000');
    assert.equal(await text('os.environ["OWN"] + os.environ["ONCE"]', { envs: { ONCE: '=1' } }), 'sandbox=1');
    assert.equal(await text('"ONCE" in os.environ'), 'False');
    assert.deepEqual((await box.runCode('!echo shell')).logs.stdout, ['shell\n']);
    const rich = await box.runCode(`
class Rich:
    def _repr_html_(self): return "<b>é</b>"
    def _repr_png_(self): return bytes(range(256)) * 400
display(Rich())
{"a": [1, float("nan")]}`);
    assert.deepEqual(rich.results.map((each) => [each.isMainResult, each.html, each.json]),
      [[false, '<b>é</b>', undefined], [true, undefined, { a: [1, null] }]]);
    assert.equal(Buffer.from(rich.results[0].png, 'base64').length, 102400);
    assert.deepEqual(await Promise.all([1, 2, 3].map((n) => text(`x + ${n}`))), ['42', '43', '44']);

    await assert.rejects(box.runCode('while True: pass', { timeoutMs: 500 }), e2b.TimeoutError);
    assert.equal(await text('x'), '41');
    assert.equal((await box.runCode('os._exit(9)')).error.name, 'ContextEnded');
    assert.equal((await box.runCode('x')).error.name, 'NameError');

    const context = await box.createCodeContext({ cwd: '/tmp/elsewhere' });
    assert.equal(await text('import os; z = 1; os.getcwd()', { context }), '/tmp/elsewhere');
    assert.equal((await box.runCode('z')).error.name, 'NameError');
    assert.deepEqual((await box.listCodeContexts()).map((each) => each.cwd), ['/home/user', '/home/user', '/tmp/elsewhere']);
    await box.restartCodeContext(context);
    assert.equal((await box.runCode('z', { context })).error.name, 'NameError');
    await box.removeCodeContext(context);
    await assert.rejects(box.runCode('1', { context }), e2b.NotFoundError);
  },

  async languages() {
    const box = await Interpreter.create();
    const js = (code, options) => box.runCode(code, { language: 'javascript', ...options });
    await js('import { join } from "path";\nconst a = await Promise.resolve(20)');
    const second = await js('const b = 2; console.log(join("é", process.env.E)); ({ sum: a + b })', { envs: { E: 'e' } });
    assert.deepEqual([second.logs.stdout.join(''), second.results[0].json], ['é/e\n', { sum: 22 }]);
    const { error } = await js('null.x');
    assert.equal(error.name, 'TypeError');
    await assert.rejects(js('while (true);', { timeoutMs: 500 }), e2b.TimeoutError);
    assert.equal((await js('const b = 3; a + b')).text, '23');

    const bash = (code, options) => box.runCode(code, { language: 'bash', ...options });
    await bash('cd /tmp; word=é; declare -A m=([k]=$word); greet() { echo "${m[k]}${word#é} $PWD $E"; }; cat');
    assert.equal((await bash('greet', { envs: { E: 'a b' } })).logs.stdout.join(''), 'é /tmp a b\n');
    await assert.rejects(bash('sleep 99; word=late', { timeoutMs: 500 }), e2b.TimeoutError);
    const failed = await bash('greet; false');
    assert.deepEqual([failed.logs.stdout.join(''), failed.error.value], ['é /tmp \n', '1']);
    await assert.rejects(box.runCode('1', { language: 'ruby' }), /400/);
  },

  async unsupported() {
    const box = await Sandbox.create();
    const iam = { tokens: { a: { audience: 'b', tokenType: 'JWT-SVID' } } };
    await assert.rejects(Sandbox.create({ iam }), /cordon serve does not support/);
    await assert.rejects(Sandbox.create({ mcp: {} }), /template 'mcp-gateway' not found/);
    await assert.rejects(box.commands.run('true', { user: 'root' }), /its one user is 'user'/);
    assert.equal(await out(box, 'echo fine'), 'fine\n');
  },

  async brief() {
    const box = await Sandbox.create();
    await box.files.write('note', 'over TLS');
    assert.equal(await out(box, 'cat note'), 'over TLS');
  },

  // What the `e2b` backend does, so that the two can be compared.
  async mirror() {
    const box = await Sandbox.create({ timeoutMs: 2000, allowInternetAccess: false, metadata: {}, network: { allowPublicTraffic: false } });
    await box.files.write('note', 'text');
    const cat = await box.commands.run('cat; sleep 9', { background: true, stdin: true, envs: { A: 'b' }, cwd: '/tmp' });
    await box.commands.sendStdin(cat.pid, 'text');
    await box.commands.closeStdin(cat.pid);
    await cat.kill();
    const terminal = await box.pty.create({ cols: 80, rows: 24, cwd: '/tmp', onData() {} });
    await box.pty.resize(terminal.pid, { cols: 81, rows: 25 });
    await box.pty.sendInput(terminal.pid, Buffer.from('x'));
    await box.commands.run('true', { user: 'user' });
    await box.setTimeout(2000);
    await box.kill();
  },
};

await runCases(cases);
