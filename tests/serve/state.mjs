// Pausing, snapshots, forks and volumes, through E2B's official clients.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import * as e2b from 'e2b';
import { Sandbox as Interpreter } from '@e2b/code-interpreter';
import { out, runCases, until, visit } from './helpers.mjs';

const { Sandbox, Volume } = e2b;
const RESTORED = 'cordon.restored_from';
const COUNTER = 'i=0; while :; do i=$((i + 1)); echo $i >>/tmp/count; sleep 0.01; done';
const stateOf = async (box) => (await box.getInfo()).state;
const ids = async (query) => (await Sandbox.list({ query }).nextItems()).map((each) => each.sandboxId);

await runCases({
  async pausing() {
    const box = await Interpreter.create({ metadata: { a: 'b' }, envs: { GIVEN: 'yes' } });
    const ends = await Promise.all([0, 5, 10, 15].map(async (wait) => +(await sleep(wait).then(() => box.getInfo())).endAt));
    assert.equal(new Set(ends).size, 1);
    await box.runCode('x = 41');
    const ticker = await box.commands.run('while :; do date +%s%3N >>ticks; sleep 0.01; done', { background: true });
    const waiting = await box.commands.run('read word; echo $word', { background: true, stdin: true });
    await until(() => box.files.exists('ticks'));

    assert.deepEqual([await box.pause(), await box.pause()], [true, false]);
    const from = Date.now();
    assert.deepEqual([await stateOf(box), await box.isRunning()], ['paused', false]);
    assert.deepEqual([await ids({ state: ['paused'] }), await ids({ state: ['running'] })], [[box.sandboxId], []]);
    await assert.rejects(box.commands.run('true'));
    await assert.rejects(box.files.read('ticks'), /paused/);
    await assert.rejects(box.setTimeout(1000), e2b.NotFoundError);
    await assert.rejects(box.createSnapshot(), /paused/);
    await sleep(200);
    const to = Date.now();

    await box.connect({ timeoutMs: 100000 });
    const info = await box.getInfo();
    assert.deepEqual([info.state, info.metadata], ['running', { a: 'b' }]);
    assert(Math.abs(info.endAt - Date.now() - 100000) < 5000);
    assert.equal((await box.runCode('x + 1')).text, '42');
    await box.commands.sendStdin(waiting.pid, 'on\n');
    assert.equal((await waiting.wait()).stdout, 'on\n');
    const ticks = async () => (await box.files.read('ticks')).trim().split('\n').map(Number);
    await until(async () => (await ticks()).at(-1) > to);
    assert.deepEqual((await ticks()).filter((time) => time > from && time < to), []);

    // Both ways to keep only the files.
    for (const [pause, resume] of [[{ keepMemory: false }, {}], [{}, { onResume: 'reboot' }]]) {
      await box.commands.run('sleep 99', { background: true });
      await box.pause(pause);
      await box.connect(resume);
      assert.deepEqual(await box.commands.list(), []);
      assert.equal(await out(box, 'echo $GIVEN; ls'), 'yes\nticks\n');
      assert(Math.abs(new Date((await box.getInfo()).metadata[RESTORED]) - Date.now()) < 20000);
    }
    await assert.rejects(ticker.wait());
    await box.pause();
    assert.deepEqual([await box.kill(), await ids()], [true, []]);
    await assert.rejects(box.connect(), e2b.NotFoundError);
  },

  // The clients give up on their streams meanwhile. The pause is longer than the server waits for a silent sandbox.
  async waiting() {
    const box = await Interpreter.create();
    await box.runCode('x = 41');
    const options = { timeoutMs: 2000 };
    await box.commands.run('until [ -e go ]; do sleep 0.01; done; touch done', { background: true, ...options });
    const cell = assert.rejects(box.runCode('import time; open("begun", "w"); time.sleep(99)', options), e2b.TimeoutError);
    await until(() => box.files.exists('begun'));
    await box.pause();
    await cell;
    await sleep(11000);
    await box.connect();
    await box.files.write('go', '');
    await until(() => box.files.exists('done'));
    assert.equal((await box.runCode('x + 1')).text, '42');
  },

  async timeouts() {
    const sleeper = await Sandbox.create({ timeoutMs: 1000, lifecycle: { onTimeout: 'pause' } });
    const waker = await Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } });
    await waker.commands.run('echo page >index.html; exec python3 -m http.server 8000', { background: true });
    await until(async () => (await visit(waker, 8000, '/')).status === 200);
    assert.deepEqual((await waker.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true });
    await waker.setTimeout(1);
    await until(async () => (await ids({ state: ['paused'] })).length === 2);
    assert.equal((await visit(sleeper, 8000, '/')).status, 502);
    assert.equal(await stateOf(sleeper), 'paused');

    const pages = await Promise.all([1, 2, 3].map(() => visit(waker, 8000, '/')));
    assert.deepEqual(pages.map((page) => page.text), ['page\n', 'page\n', 'page\n']);
    assert((await waker.getInfo()).endAt > Date.now() + 200000);
    await waker.pause({ keepMemory: false });
    assert.deepEqual(await Promise.all([waker.files.read('index.html'), out(waker, 'cat index.html')]), ['page\n', 'page\n']);
    await sleeper.connect();
    assert.equal(await out(sleeper, 'echo back'), 'back\n');
  },

  async snapshots() {
    const box = await Sandbox.create({ envs: { A: 'first', B: 'first' }, metadata: { own: 'yes' } });
    await box.files.write('note', 'one');
    const counter = await box.commands.run(COUNTER, { background: true });
    const plain = await box.createSnapshot();
    await box.files.write('note', 'two');
    const named = await box.createSnapshot({ name: 'ready' });
    assert.deepEqual([plain.names, named], [[], { snapshotId: 'ready:default', names: ['ready:default'] }]);
    assert.deepEqual((await box.commands.list()).map((each) => each.pid), [counter.pid]);

    const note = async (template) => (await Sandbox.create(template)).files.read('note');
    assert.deepEqual([await note(plain.snapshotId), await note('ready'), await note(named.snapshotId)], ['one', 'two', 'two']);
    const made = await Sandbox.create('ready', { envs: { B: 'second' } });
    assert.equal(await out(made, 'echo $A $B; echo three >note'), 'first second\n');
    const info = await made.getInfo();
    assert.deepEqual([info.name, info.metadata, await note('ready')], ['ready', {}, 'two']);
    await made.createSnapshot({ name: 'ready:next' });
    await made.createSnapshot({ name: 'other' });
    assert.deepEqual([await note('ready:next'), await note('ready')], ['three\n', 'two']);

    const listed = async (pages) => (await pages.nextItems()).map((each) => each.snapshotId).sort();
    assert.deepEqual(await listed(box.listSnapshots()), [plain.snapshotId, 'ready:default'].sort());
    assert.deepEqual(await listed(Sandbox.listSnapshots({ name: 'ready' })), ['ready:default', 'ready:next']);
    const pages = Sandbox.listSnapshots({ limit: 1 }), seen = [];
    while (pages.hasNext) seen.push(...(await listed(pages)));
    assert.deepEqual(seen, ['other:default', 'ready:default', 'ready:next', plain.snapshotId]);

    // A sandbox does not depend on the snapshot that it came from.
    await made.pause({ keepMemory: false });
    await box.kill();
    for (const id of [named.snapshotId, 'ready:next', plain.snapshotId])
      assert.deepEqual([await Sandbox.deleteSnapshot(id), await Sandbox.deleteSnapshot(id)], [true, false]);
    await assert.rejects(Sandbox.create('ready'), /not found/);
    assert.equal(await (await made.connect()).files.read('note'), 'three\n');
    for (const name of ['base', '../x', 'a:b:c']) await assert.rejects(made.createSnapshot({ name }), /400/);
  },

  async forks() {
    const box = await Sandbox.create({ envs: { A: 'b' }, metadata: { job: '1' } });
    const data = randomBytes(3 << 20);
    await box.files.write('/workspace/data', new Blob([data]));
    await box.commands.run(COUNTER, { background: true });
    await until(() => box.files.exists('/tmp/count'));
    // Calls that arrive meanwhile only wait.
    const [forks] = await Promise.all([box.fork({ count: 3 }), ...Array.from({ length: 20 }, (_, wait) => sleep(wait).then(() => out(box, 'true')))]);
    assert.equal(new Set([box, ...forks].map((each) => each.sandboxId)).size, 4);
    for (const fork of forks) {
      assert(data.equals(await fork.files.read('/workspace/data', { format: 'bytes' })));
      assert.equal(await out(fork, 'echo $A; ls; echo x >mine'), 'b\n');
      assert.deepEqual([(await fork.getInfo()).metadata, await fork.commands.list()], [{ job: '1' }, []]);
    }
    const counts = await Promise.all(forks.map((fork) => fork.files.read('/tmp/count')));
    assert.equal(new Set(counts).size, 1);
    await until(async () => (await box.files.read('/tmp/count')).length > counts[0].length);
    // The server holds six.
    const more = await box.fork({ count: 3 });
    assert.deepEqual(more.map((each) => each instanceof e2b.RateLimitError), [false, false, true]);
  },

  async volumes() {
    const volume = await Volume.create('data');
    await assert.rejects(Volume.create('data'), /409/);
    assert.deepEqual(await Volume.list(), [{ volumeId: volume.volumeId, name: 'data' }]);
    await assert.rejects(volume.makeDir('/a/b'), e2b.VolumePathNotFoundError);
    await volume.makeDir('/a/b', { force: true, mode: 0o700 });
    const large = randomBytes(2 << 20);
    await volume.writeFile('/a/é 1', 'old');
    const entry = await volume.writeFile('/a/é 1', new Blob([large]), { mode: 0o600 });
    assert.deepEqual([entry.path, entry.type, entry.size, entry.mode], ['/a/é 1', 'file', large.length, 0o600]);
    await assert.rejects(volume.writeFile('/a/é 1', '', { force: false }), /409/);
    await volume.writeFile('empty', '');

    const first = await Sandbox.create({ volumeMounts: { '/mnt/data': volume } });
    const second = await Sandbox.create({ volumeMounts: { '/home/user/shared': 'data' } });
    assert.deepEqual((await first.getInfo()).volumeMounts, [{ name: 'data', path: '/mnt/data' }]);
    assert(large.equals(await second.files.read('shared/a/é 1', { format: 'bytes' })));
    await out(first, 'cd /mnt/data; echo made >made; echo mine >.envrc; ln -s made link');
    assert.equal(await out(second, 'cat shared/made shared/.envrc'), 'made\nmine\n');
    const again = await Volume.connect(volume.volumeId);
    assert.deepEqual([await again.readFile('/link'), await again.readFile('empty')], ['made\n', '']);
    assert.deepEqual((await again.list('/', { depth: 2 })).map((each) => each.path), ['/.envrc', '/a', '/a/b', '/a/é 1', '/empty', '/link', '/made']);
    assert.equal((await again.updateMetadata('/made', { mode: 0o755, uid: 1000 })).mode, 0o755);

    // A volume is in no snapshot, and a pause does not take it back in time.
    const { snapshotId } = await second.createSnapshot();
    assert.equal(await out(await Sandbox.create(snapshotId), 'ls'), '');
    await second.pause({ keepMemory: false });
    await volume.remove('/a');
    assert.equal(await out(await second.connect(), 'ls shared'), 'empty\nlink\nmade\n');

    await out(first, `ln -s ${process.env.HOST_FILE} /mnt/data/host`);
    await assert.rejects(volume.readFile('/host'), e2b.VolumePathNotFoundError);
    await assert.rejects(volume.readFile('/../etc/passwd'), /400/);
    await assert.rejects(volume.list('/', { token: (await Volume.create('other')).token }), e2b.AuthenticationError);
    for (const path of ['/usr/x', '/', '/home', '/etc/x', 'relative', '/a/../usr'])
      await assert.rejects(Sandbox.create({ volumeMounts: { [path]: volume } }), /400.*volume/);
    await assert.rejects(Sandbox.create({ volumeMounts: { '/v': 'absent' } }), /volume 'absent' not found/);
    await assert.rejects(Volume.destroy(volume.volumeId), /kill it first/);
    await Promise.all([first.kill(), second.kill()]);
    assert.deepEqual([await Volume.destroy(volume.volumeId), await Volume.destroy(volume.volumeId)], [true, false]);
  },
});
