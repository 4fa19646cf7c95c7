// The rest of E2B's API, through its official client.
import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import * as e2b from 'e2b';
import { out, runCases, until, visit } from './helpers.mjs';

const { Sandbox, Secret, Template } = e2b;
const { IMAGE, HTTP, HTTPS } = process.env;
const ALL = ['0.0.0.0/0'];
const [A, B, C] = ['a', 'b', 'c'].map((name) => `${name}.example.test`);
const QUICK = { logsRefreshFrequency: 10 };

await runCases({
  async metadata() {
    const box = await Sandbox.create();
    const metadata = { owner: 'Ann <a@b>', 'x.y': '' };
    assert.deepEqual((await box.files.write('d/a', 'text', { metadata: { Owner: metadata.owner, 'x.y': '' } })).metadata, metadata);
    await box.files.write([{ path: 'd/b', data: '' }, { path: '/tmp/c', data: '' }], { metadata: { both: '1' } });
    await box.files.write('d/plain', '');
    await out(box, 'ln -s a d/link');
    await box.files.rename('d/b', 'd/moved');
    const listed = async (where) => Object.fromEntries((await where.files.list('d')).map((each) => [each.name, each.metadata]));
    const wanted = { a: metadata, link: metadata, moved: { both: '1' }, plain: undefined };
    assert.deepEqual(await listed(box), wanted);
    assert.equal(await out(box, `python3 -c "import os; print(os.getxattr('/tmp/c', 'user.e2b.both'))"`), "b'1'\n");
    assert.deepEqual(await listed((await box.fork())[0]), wanted);
    await box.pause({ keepMemory: false });
    assert.deepEqual(await listed(await box.connect()), wanted);
    await box.files.write('d/a', 'again', { metadata: { only: 'this' } });
    await box.files.write('d/moved', 'again');
    assert.deepEqual([(await box.files.getInfo('d/a')).metadata, (await box.files.getInfo('d/moved')).metadata], [{ only: 'this' }, undefined]);
    await assert.rejects(box.files.write('d/a', 'lost', { metadata: { large: 'x'.repeat(5000) } }), /4096/);
    assert.equal(await box.files.read('d/a'), 'again');
  },

  async metrics() {
    const box = await Sandbox.create();
    await out(box, 'head -c 30M /dev/zero >large');
    await box.commands.run(`python3 -c "x = b'x' * (50 << 20); open('begun', 'w')\nwhile True: pass"`, { background: true });
    await until(() => box.files.exists('begun'));
    await until(async () => (await box.getMetrics()).length > 1);
    const last = (await box.getMetrics()).at(-1);
    assert(last.cpuUsedPct > 1 && last.cpuUsedPct <= 100 && last.cpuCount > 0, JSON.stringify(last));
    assert(last.memUsed > 50 << 20 && last.memUsed < last.memTotal, JSON.stringify(last));
    assert(last.diskUsed >= 30 << 20 && last.diskUsed < 31 << 20 && last.diskTotal > last.diskUsed, JSON.stringify(last));
    assert.deepEqual(await box.getMetrics({ start: new Date(Date.now() + 60000) }), []);
    assert.deepEqual(await box.getMetrics({ end: new Date(Date.now() - 60000) }), []);
    await box.kill();
    await assert.rejects(box.getMetrics(), e2b.NotFoundError);
  },

  // The server allows A, B and the proxy. Three requests go through that.
  async proxy() {
    const egressProxy = { address: `127.0.0.1:${process.env.SOCKS}`, username: 'ann', password: 'made-up-value' };
    const fetch = (box, name = A) => out(box, `curl -sm9 ${name}:${HTTP}; :`);
    const box = await Sandbox.create({ network: { egressProxy, allowOut: [`${A}:${HTTP}`], denyOut: ALL } });
    assert.deepEqual([await fetch(box), await fetch(box, B)], ['hello\n', '']);
    assert.deepEqual((await box.getInfo()).network.egressProxy, { address: egressProxy.address, username: 'ann' });
    assert.equal(await fetch((await box.fork())[0]), 'hello\n');
    await box.pause({ keepMemory: false });
    assert.equal(await fetch(await box.connect()), 'hello\n');

    // A proxy that fails is not gone round.
    for (const change of [{ password: 'wrong' }, { address: `127.0.0.1:${process.env.CLOSED}` }]) {
      await box.updateNetwork({ egressProxy: { ...egressProxy, ...change } });
      assert.equal(await fetch(box), '');
    }
    for (const [change, why] of [[{ address: `${C}:${HTTP}` }, /403/], [{ address: A }, /HOST:PORT/], [{ username: 'x'.repeat(256) }, /255/]])
      await assert.rejects(Sandbox.create({ network: { egressProxy: { ...egressProxy, ...change } } }), why);
    await box.updateNetwork({});
    assert.equal(await fetch(box), 'hello\n');
  },

  // The server allows A and B.
  async network() {
    const reach = (box) => out(box, [A, B, C].map((name) => `curl -sfm9 -o /dev/null ${name}:${HTTP} && printf ${name[0]}; `).join('') + ':');
    const box = await Sandbox.create({ allowInternetAccess: false });
    assert.equal(await reach(box), '');
    for (const [network, wanted] of [
      [{ allowOut: [`${B}:${HTTP}`], denyOut: ALL }, 'b'],
      [{ allowOut: [`${A}:${HTTP}`], denyOut: ALL }, 'a'],
      [{ allowInternetAccess: false }, ''],
      [{ denyOut: [A] }, 'b'],
      [{}, 'ab'],
    ]) {
      await box.updateNetwork(network);
      assert.deepEqual([network, await reach(box)], [network, wanted]);
    }
    await assert.rejects(box.updateNetwork({ allowOut: [`${C}:${HTTP}`], denyOut: ALL }), /403/);
    await assert.rejects(box.updateNetwork({ rules: { [A]: [{ transform: { headers: { A: 'b' } } }] } }), /rules: \{\}/);
    assert.equal(await reach(box), 'ab');

    const open = await box.commands.run(`exec 3<>/dev/tcp/${A}/${HTTP}; echo open; cat <&3; echo cut`, { background: true });
    await until(() => open.stdout);
    await box.updateNetwork({ denyOut: [A] });
    assert.match((await open.wait()).stdout, /cut/);
    assert.deepEqual((await box.getInfo()).network.denyOut, [A]);
    await box.pause({ keepMemory: false });
    await assert.rejects(box.updateNetwork({}), /paused/);
    assert.deepEqual([await reach(await box.connect()), await reach((await box.fork())[0])], ['b', 'b']);
  },

  // /echo gives back the headers Authorization and X-Note, and the server's log has the first.
  async headers() {
    const rule = (headers) => [{ transform: { headers } }];
    const echo = (box, host, flags = '') => out(box, `curl -sm9 ${flags} https://${host}:${HTTPS}/echo`);
    const secret = await Secret.create('api', 'first-made-up-value', { metadata: { team: 'a' } });
    assert.deepEqual([secret.version, secret.metadata, await Secret.exists('api'), await Secret.exists('x')], [1, { team: 'a' }, true, false]);
    await assert.rejects(Secret.create('api', 'again'), /409/);
    await assert.rejects(Secret.create('lines', 'a\r\nX-Other: b'), /one line/);
    const rules = { [`${A}:${HTTPS}`]: rule({ Authorization: `Bearer ${Secret.fill('api')}`, 'X-Note': 'set' }) };
    const box = await Sandbox.create({ network: { rules } });
    assert.equal(await echo(box, A, '-H "x-note: own"'), `Bearer ${'*'.repeat(19)}|set\n`);
    assert.equal(await echo(box, B, '-H "x-note: own"'), '|own\n');
    assert.match(await out(box, `curl -sm9 http://${A}:${HTTPS}/echo`), /not sent over plain HTTP/);
    assert.deepEqual((await box.getInfo()).network.rules, rules);

    assert.equal((await Secret.update(secret.secretId, 'second-value')).version, 2);
    await box.pause({ keepMemory: false });
    assert.equal(await echo(await box.connect(), A), `Bearer ${'*'.repeat(12)}|set\n`);
    assert.deepEqual((await Secret.list().nextItems()).map((each) => each.name), ['api']);
    assert.deepEqual([await Secret.destroy('api'), await Secret.destroy('api')], [true, false]);
    assert.equal(await echo(box, A), '|set\n');
    await assert.rejects(Sandbox.create({ network: { rules } }), /no secret 'api'/);

    await box.updateNetwork({ rules: { [`*.example.test:${HTTPS}`]: rule({ 'X-Note': 'any' }), [`${B}:${HTTPS}`]: rule({ 'X-Note': 'b' }) } });
    assert.deepEqual([await echo(box, A), await echo(box, B), await out(box, `curl -sm9 https://${C}:${HTTPS}/echo; :`)], ['|any\n', '|b\n', '']);
    for (const headers of [{ Host: C }, { 'a b': 'c' }, { A: 'b\r\nHost: c' }])
      await assert.rejects(box.updateNetwork({ rules: { [A]: rule(headers) } }), /400/);
    await box.updateNetwork({});
    assert.equal(await echo(box, A), '|\n');
  },

  async inbound() {
    const box = await Sandbox.create({ network: { maskRequestHost: 'localhost:${PORT}', httpsPorts: [8443] } });
    await box.files.write('serve.js', `
      const [key, cert] = ['key', 'cert'].map((name) => require('fs').readFileSync(name));
      const answer = (request, reply) => reply.end(request.headers.host + ' ' + request.headers['x-forwarded-host']);
      require('https').createServer({ key, cert }, answer).listen(8443, () => require('http').createServer(answer).listen(8000));`);
    await out(box, 'openssl req -config /dev/null -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x -keyout key -out cert');
    await box.commands.run('node serve.js', { background: true });
    await until(async () => (await visit(box, 8000, '/')).status === 200);
    for (const port of [8000, 8443]) assert.equal((await visit(box, port, '/')).text, `localhost:${port} ${box.getHost(port)}`);
  },

  // The server's own image, under root.
  async root() {
    const box = await Sandbox.create();
    await out(box, 'sudo apt-get update && sudo -E DEBIAN_FRONTEND=noninteractive apt-get install -y sample', { user: 'user' });
    assert.equal(await out(box, 'sample; echo $HOME; pwd', { user: 'user' }), 'installed\n/home/user\n/home/user\n');
    for (const option of ['-u ', '-u', '-Eu ', '--user='])
      await assert.rejects(out(box, `sudo ${option}nobody id`), ({ stderr }) => stderr.includes("no user 'nobody'"));
    assert.equal(await out(box, 'sudo -u root -- id -u; echo $HOME', { user: 'root' }), '0\n/root\n');
    assert.equal((await box.files.write('note', '', { user: 'user' })).path, '/home/user/note');
    await box.files.write('/etc/note', 'text', { user: 'root' });
    await assert.rejects(box.commands.run('true', { user: 'other' }), /only 'user' and 'root'/);
    await box.pause({ keepMemory: false });
    assert.equal(await out(await box.connect(), 'sudo sample; cat /etc/note'), 'installed\ntext');
  },

  async builds() {
    mkdirSync('context/app/deep', { recursive: true });
    for (const name of ['app/a.txt', 'app/deep/b.txt', 'app/c.md', 'run me.sh']) writeFileSync(`context/${name}`, `echo ${name}\n`);
    symlinkSync('a.txt', 'context/app/link');
    const from = () => Template({ fileContextPath: resolve('context') });
    const logs = [];
    const template = from().fromImage(IMAGE).aptInstall('sample').setEnvs({ WORD: 'a "b" $(c) $HOME' }).setWorkdir('/srv')
      .copy('app', 'whole').copy('app/*.txt', 'texts/').copy('run me.sh', '/usr/local/bin/run', { mode: 0o755 })
      .runCmd('echo "$WORD" | tee word; printf unfinished >&2')
      .setStartCmd('echo $WORD >>started; sleep 0.2; touch /tmp/up; exec sleep 999', e2b.waitForFile('/tmp/up'));
    assert.equal(await Template.exists('mine'), false);
    const built = await Template.build(template, 'mine', { ...QUICK, memoryMB: 256, onBuildLogs: (entry) => logs.push(entry.message) });
    for (const line of ['a "b" $(c) /home/user', 'unfinished', 'Setting up sample (1) ...\r']) assert(logs.some((each) => each.trim() === line.trim()), logs.join('\n'));
    assert.deepEqual([await Template.exists('mine'), (await Template.getBuildStatus(built)).status], [true, 'ready']);

    const box = await Sandbox.create('mine');
    assert.equal(await out(box, 'pwd; echo $HOME $WORD; sample; sh /usr/local/bin/run; test -x /usr/local/bin/run; cat started; ls /tmp'),
      '/srv\n/home/user\ninstalled\nrun me.sh\na "b" $(c) /home/user\nup\n');
    assert.equal(await out(box, 'ls -F whole whole/deep texts'), 'texts:\na.txt\n\nwhole:\na.txt\nc.md\ndeep/\nlink@\n\nwhole/deep:\nb.txt\n');
    assert.equal(await out(box, 'sudo id -u; echo $HOME', { user: 'root' }), '0\n/root\n');
    const info = await box.getInfo();
    assert.deepEqual([info.templateId, info.name, info.memoryMB], [built.templateId, 'mine', 256]);
    await box.pause({ keepMemory: false });
    assert.equal(await out(await box.connect(), 'cat started started word | wc -l'), '5\n');

    const docker = from().fromDockerfile(`FROM ${IMAGE}\nENV A=b\nCOPY app/a.txt .\nRUN echo $A >/made\n`);
    await Template.build(docker, 'docker', QUICK);
    assert.equal(await out(await Sandbox.create('docker'), 'cat /made /a.txt; pwd'), 'b\necho app/a.txt\n/home/user\n');
    await Template.build(from().fromTemplate('docker').runCmd('echo $A more >>/made'), 'docker:v2', QUICK);
    await Template.assignTags('docker:v2', ['stable']);
    await Template.removeTags('docker', 'v2');
    assert.deepEqual((await Template.getTags('docker')).map((each) => each.tag), ['default', 'stable']);
    assert.equal(await out(await Sandbox.create('docker:stable'), 'cat /made'), 'b\nb more\n');
    await Template.build(from().fromTemplate('base').runCmd('echo plain >file'), 'plain', QUICK);
    assert.equal(await out(await Sandbox.create('plain'), 'cat file; whoami'), 'plain\nuser\n');

    for (const [broken, message] of [
      [from().fromImage(IMAGE).runCmd('true').runCmd('exit 3'), /\[2\/2\] RUN exit 3: exit status 3/],
      [from().fromImage(IMAGE).setStartCmd('echo why; exit 4', 'false'), /start command ended with status 4: why/],
      [from().fromTemplate('base').aptInstall('sample'), /no user 'root'/],
      [from().fromTemplate('absent'), /not found/],
      [from().fromImage(resolve('context')), /not allowed/],
      [from().fromImage('other.example.test/image'), /not allowed/],
    ])
      await assert.rejects(Template.build(broken, 'docker', QUICK), message);
    await assert.rejects(Template.build(from().fromImage(IMAGE), 'base', QUICK), /server's own/);
    assert.equal(await out(await Sandbox.create('docker'), 'cat /made'), 'b\n');
  },
});
