// The client's side of serve.t.
import assert from 'node:assert/strict';
import { Manifest } from '@openai/agents/sandbox';
import { E2BSandboxClient } from '@openai/agents-extensions/sandbox/e2b';
import { Sandbox } from 'e2b';
import { chromium } from 'playwright-core';
import { runCases, until, url } from '../serve/helpers.mjs';

const { CHROMIUM, E2B_API_KEY, HTTP, SCREENSHOTS } = process.env;
const MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b>';

await runCases({
  async agents() {
    const manifest = new Manifest({ entries: { 'task.md': { type: 'file', content: 'begin\n' } }, environment: { MODE: 'test' } });
    for (const workspacePersistence of ['snapshot', 'tar']) {
      const client = new E2BSandboxClient({ onTimeout: 'pause', autoResume: true, pauseOnExit: true, workspacePersistence, exposedPorts: [8000] });
      let session = await client.create({ manifest });
      const run = (cmd, more) => session.execCommand({ cmd, ...more });
      assert.match(await run('cat task.md; echo $MODE; echo kept >note'), /begin\ntest/);
      assert.match(await run('test -t 0 && echo a terminal', { tty: true, yieldTimeMs: 1000 }), /a terminal/);
      assert.match((await session.resolveExposedPort(8000)).host, new RegExp(`^8000-${session.state.sandboxId}`));

      const saved = await session.persistWorkspace();
      await run('echo lost >note');
      await session.hydrateWorkspace(saved);
      assert.match(await run('cat note; echo later >other'), /kept/);

      const id = session.state.sandboxId;
      const state = JSON.parse(JSON.stringify(await client.serializeSessionState(session.state)));
      await session.close();
      assert.equal((await Sandbox.getInfo(id)).state, 'paused');
      session = await client.resume(await client.deserializeSessionState(state));
      assert.equal(session.state.sandboxId, id);
      assert.match(await run('cat other'), /later/);
      await session.delete();
      assert.deepEqual(await Sandbox.list().nextItems(), []);
    }
  },

  async page() {
    const old = await Sandbox.create({ metadata: { job: 'nightly-report' } });
    await old.pause({ keepMemory: false });
    const busy = await Sandbox.create({ metadata: { [MARKUP]: MARKUP } });
    await busy.commands.run(`echo '${MARKUP}'; head -c 20M /dev/zero >large; curl -s c.example.test:${HTTP}; :`);
    await busy.commands.run(`python3 -c "import time\nheld = []\nwhile True: held.append(b'x' * 300000); sum(range(10**6)); time.sleep(0.05)"`, { background: true });
    const asking = await busy.commands.run(`curl -s b.example.test:${HTTP}`, { background: true });

    // Chromium's own background requests go nowhere.
    const browser = await chromium.launch({ executablePath: CHROMIUM, args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'] });
    const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
    const faults = [];
    page.on('pageerror', (error) => faults.push(error));
    page.on('console', (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on('dialog', (dialog) => dialog.accept());
    const press = (name, where = page) => where.getByRole('button', { name, exact: true }).click();
    const signIn = (key) => page.getByLabel('API key').fill(key).then(() => press('Sign in'));
    const row = (box) => page.getByRole('row').filter({ hasText: box.sandboxId });
    const shoot = (name) => SCREENSHOTS && page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });

    await page.goto(url.href);
    await signIn('wrong é');
    await page.getByText('not known here').waitFor();
    assert(!(await page.content()).includes(busy.sandboxId));
    await signIn(` ${E2B_API_KEY} `);
    await row(old).getByText('files only').waitFor();
    await row(busy).getByText(`${MARKUP}=${MARKUP}`).waitFor();
    await press(busy.sandboxId);
    await page.locator('#events').getByText(`echo '${MARKUP}'`).first().waitFor();
    await page.locator('#events .warn').getByText('c.example.test').first().waitFor();
    await until(async () => (await page.locator('#charts polyline').first().getAttribute('points')).split(' ').length > 3);
    assert.deepEqual([await page.locator('img, b').count(), await page.evaluate(() => window.ran)], [0, undefined]);
    await shoot('light');
    await page.emulateMedia({ colorScheme: 'dark' });
    await page.setViewportSize({ width: 420, height: 800 });
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await shoot('dark');

    await press('Allow once');
    assert.equal((await asking.wait()).stdout, 'hello\n');
    await page.reload();
    await press('Pause', row(busy));
    await press('Resume', row(old));
    await until(async () => (await busy.getInfo()).state === 'paused' && (await old.isRunning()));
    await press('Kill', row(busy));
    await row(busy).waitFor({ state: 'detached' });
    await assert.rejects(busy.getInfo(), /not found/);
    await press('Sign out');
    assert.deepEqual([(await page.content()).includes(old.sandboxId), await page.evaluate(() => sessionStorage.length), faults], [false, 0, []]);
    await browser.close();
  },
});
