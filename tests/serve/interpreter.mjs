// What E2B's interpreter gives beyond plain cells, through its official client. Each argument names a case.
import assert from 'node:assert/strict';
import { TimeoutError } from 'e2b';
import { Sandbox } from '@e2b/code-interpreter';
import { runCases } from './helpers.mjs';

async function open(language) {
  const box = await Sandbox.create();
  const attempt = (code, options) => box.runCode(code, { language, timeoutMs: 120000, ...options });
  async function run(code, options) {
    const execution = await attempt(code, options);
    assert.equal(execution.error?.traceback, undefined);
    return execution;
  }
  return { box, attempt, run, text: async (code, options) => (await run(code, options)).text };
}

const isPng = (result) => Buffer.from(result.png, 'base64').toString('latin1', 1, 4) === 'PNG';

await runCases({
  async charts() {
    const { run } = await open('python');
    await run('import datetime, matplotlib.pyplot as plt');
    async function chart(code) {
      const { results } = await run(code + '\nplt.show()');
      assert.deepEqual(results.map(isPng), [true]);
      return results[0].chart;
    }
    const line = await chart(`days = [datetime.date(2023, 9, day) for day in (1, 2)]
plt.plot(days, [1, 2], label="up"); plt.axhline(1); plt.title("T"); plt.ylabel("Height (m)")`);
    assert.deepEqual([line.type, line.title, line.x_scale, line.y_scale, line.y_unit], ['line', 'T', 'datetime', 'linear', 'm']);
    assert.deepEqual(line.elements, [{ label: 'up', points: [['2023-09-01', 1], ['2023-09-02', 2]] }]);
    const all = await chart(`figure, ((a, b, c), (d, e, _)) = plt.subplots(2, 3); figure.suptitle("All")
a.barh(["x", "y"], [3, 4], label="sold"); b.scatter([1], [2]); c.pie([1, 3], labels=["p", "q"])
d.boxplot([1, 2, 3, 4, 50]); d.set_xticklabels(["box"]); e.imshow([[1]])`);
    assert.deepEqual([all.type, all.title], ['superchart', 'All']);
    assert.deepEqual(all.elements.map((each) => [each.type, each.elements.at(-1)]), [
      ['bar', { label: 'y', group: 'sold', value: 4 }],
      ['scatter', { label: 'Group 0', points: [[1, 2]] }],
      ['pie', { label: 'q', angle: 270, radius: 1 }],
      ['box_and_whisker', { label: 'box', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] }],
      ['unknown', undefined],
    ]);
    assert.equal(await chart('plt.plot(range(30000))'), undefined);
    assert.deepEqual((await run('import numpy\n{"a": numpy.arange(2)}')).results[0].json, { a: [0, 1] });
    const images = await run('from PIL import Image\nimage = Image.new("RGB", (2, 2))\nimage.show(); image.save("a.png")');
    assert.deepEqual(images.results.map(isPng), [true, true]);
  },

  async values() {
    const { box, attempt, run, text } = await open('python');
    const contexts = await box.listCodeContexts();
    assert.deepEqual(contexts.map((each) => each.language), ['python', 'javascript']);
    await box.restartCodeContext(contexts[1]);
    await box.runCode('x = 1', { context: contexts[0] });
    assert.equal(await text('\n    x += 1\n# at the margin\n    str(x)'), '2');
    assert.deepEqual(await box.listCodeContexts(), contexts);
    assert.equal((await attempt('x = 1\n  x')).error.name, 'IndentationError');
    assert.doesNotMatch((await attempt('def')).error.traceback, /cordon|<string>|During/);
    const { results } = await run(`class Bundle:
    def _repr_mimebundle_(self, include, exclude): return {"text/html": "<b>", "application/x.own+json": {"a": 1}}
display({"text/latex": "$x$"}, raw=True); Bundle()`);
    assert.deepEqual([results[0].latex, results[1].html, results[1].raw.extra], ['$x$', '<b>', { 'application/x.own+json': { a: 1 } }]);
  },

  async typescript() {
    const { attempt, text } = await open('ts');
    await text('import { join } from "path";\nenum Kind { A = 20 }\nconst twice = async (n: number): Promise<number> => 2 * n;');
    assert.equal(await text('interface P { n: number }\nconst p: P = { n: await twice(Kind.A) }; join("a", `${p.n}`)'), 'a/40');
    assert.match((await attempt('const : = 1')).error.value, /error TS\d+/);
  },

  async java() {
    const { attempt, run, text } = await open('java');
    await text('int x = 40;\nint more(int n) { return x + n; }');
    const second = await run('System.out.println("é" + System.getProperty("E")); more(2)', { envs: { E: 'e' } });
    assert.deepEqual([second.text, second.logs.stdout.join('')], ['42', 'ée\n']);
    assert.equal((await attempt('x / 0')).error.name, 'ArithmeticException');
    assert.equal((await attempt('int y = "a";')).error.name, 'CompilationError');
    await assert.rejects(attempt('Thread.sleep(99000);', { timeoutMs: 1000 }), TimeoutError);
    assert.equal(await text('List.of(x).toString()'), '[40]');
  },

  async r() {
    const { attempt, run, text } = await open('r');
    await text('x <- 40');
    const second = await run('cat("é", Sys.getenv("E"), "\\n"); message("note"); plot(1:3); x + 2', { envs: { E: 'e' } });
    assert.deepEqual([second.text, second.logs.stdout.join(''), second.logs.stderr.join('')], ['[1] 42', 'é e \n', 'note\n']);
    assert(isPng(second.results[1]));
    assert.equal((await attempt('stop("boom")')).error.value, 'boom');
    await assert.rejects(attempt('repeat {}', { timeoutMs: 500 }), TimeoutError);
    assert.equal(await text('x'), '[1] 40');
  },

  async jupyter() {
    const { box, attempt, run, text } = await open('python');
    const printed = async (code) => (await run(code)).logs.stdout.join('');
    await box.files.write(['random', 'tempfile', 'traitlets'].map((name) => ({ path: `${name}.py`, data: 'raise SystemExit' })));
    const first = await run('import os, sys, time\nx = 6\ntype(get_ipython()).__name__');
    assert.deepEqual([first.text, first.logs], ['ZMQInteractiveShell', { stdout: [], stderr: [] }]);
    assert.equal(await text('Out[1] == _ and not {"CORDON_JUPYTER", "FORCE_COLOR"} & set(os.environ)'), 'True');
    assert.equal(await printed('!echo {x} $x\ndef f(y):\n    !echo {y}; exit 3\nf(7); print(_exit_code)'), '6 6\n7\n3\n');
    assert.match(await printed('len?'), /Return the number of items/);
    assert.equal(await printed('%%bash\necho a'), 'a\n');
    assert.equal(await printed('%%capture kept\n!echo 1'), '');
    assert.equal(await text('kept.stdout.strip()'), '1');
    assert.deepEqual((await run('x;')).results, []);
    assert.equal(await text('  # indented\nif x:\n  x = 6\nx'), '6');
    assert.match(await text('list(range(2000))'), /1999]$/);

    const shown = await run(`from IPython.display import HTML, update_display
handle = display(HTML("<b>"), display_id=True); handle.update("later"); update_display("last", display_id=handle.display_id)`);
    assert.deepEqual([shown.results.map((each) => each.html), shown.logs.stdout], [['<b>'], []]);
    const table = await run('%matplotlib inline\nimport pandas\ntable = pandas.DataFrame({"a": [1, 2]})\ndisplay(table); table.plot();');
    assert.deepEqual([table.results.length, table.results[0].data, table.results[1].chart.type], [2, { a: [1, 2] }, 'line']);
    assert.match(table.results[0].html, /<table/);

    await box.files.write('fails.py', '1 / 0');
    const failures = { '%run fails.py': 'ZeroDivisionError', '%%time\n1 / 0': 'ZeroDivisionError', '%absent': 'UsageError', 'exit(3)': 'SystemExit' };
    assert.equal((await attempt('%%capture\ndef')).error.name, 'SyntaxError');
    assert.doesNotMatch((await attempt('if x:\n  x\n x')).error.traceback, /tokenize\.py/);
    for (const [code, name] of Object.entries(failures)) assert.equal((await attempt(code)).error?.name, name, code);
    for (const code of ['time.sleep(99)', '!sleep 99', 'import asyncio\nawait asyncio.sleep(99)', '%time time.sleep(99)']) {
      await assert.rejects(attempt(code, { timeoutMs: 500 }), TimeoutError);
      assert.equal(await text('x'), '6', code);
    }
    assert.equal(await text('import multiprocessing\ndef twice(n): return 2 * n\nwith multiprocessing.Pool(1) as pool: y = pool.map(twice, [1])\ny'), '[2]');
    await box.restartCodeContext((await box.listCodeContexts())[0]);
    assert.equal(await text('get_ipython() and "x" in dir()'), 'False');
  },

  async preloaded() {
    const { text } = await open('python');
    assert.equal(await text('import sys\ndisplay(1, display_id=True) and "pandas" in sys.modules'), 'True');
  },

  async broken() {
    const { box, run } = await open('python');
    await box.files.write('/tmp/broken/ipykernel.py', 'raise ImportError("half installed")');
    const { text, logs } = await run('6 * 7');
    assert.equal(text, '42');
    assert.match(logs.stderr.join(''), /ipykernel did not start.*half installed/);
  },

  async magics() {
    const { run, text } = await open('python');
    await run('x = 6');
    assert.equal(await text('%time y = x * 7\nlines = !echo {y}\nlines[0]'), '42');
    await run('%%writefile note\nkept');
    assert.equal(await text('open("note").read().strip()'), 'kept');
    const { results, logs } = await run('from IPython.display import *\nclear_output(); display(HTML("<b>"))');
    assert.deepEqual(logs.stdout, []);
    assert.deepEqual(results.map((each) => each.html), ['<b>']);
  },
});
