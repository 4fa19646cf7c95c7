// What a user does with sandboxes that are pods, through E2B's official client.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { Sandbox, Template, Volume } from 'e2b';
import { out, runCases, until } from './helpers.mjs';

await runCases({
  async work() {
    const box = await Sandbox.create(), data = randomBytes(20 << 20);
    await box.files.write('data', new Blob([data]));
    assert(data.equals(Buffer.from(await (await fetch(await box.downloadUrl('data'))).arrayBuffer())));
    const events = [];
    await box.files.watchDir('.', (event) => events.push(event.name));
    await out(box, 'echo one >note');
    await until(() => events.includes('note'));
    assert.equal(await out(box, 'ls /var/run/secrets /run/key 2>/dev/null; env | grep -c e2b_; curl -sm3 10.79.0.1:443; echo $?'), '0\n7\n');

    await box.createSnapshot({ name: 'ready' });
    const [fork] = await box.fork();
    await box.pause({ keepMemory: false });
    for (const copy of [await Sandbox.create('ready'), fork, await box.connect()])
      assert(data.equals(await copy.files.read('data', { format: 'bytes' })));
    assert.equal((await Sandbox.list().nextItems()).length, 3);

    await Template.build(Template().fromTemplate('ready').runCmd('echo two >>note'), 'built');
    assert.equal(await out(await Sandbox.create('built'), 'cat note'), 'one\ntwo\n');
    await assert.rejects(Sandbox.create({ volumeMounts: { '/mnt/data': await Volume.create('data') } }), /volume|host/);
  },
});
