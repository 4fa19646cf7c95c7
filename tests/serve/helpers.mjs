// What the programs that use E2B's clients share. They call only the server that the environment names.
import assert from 'node:assert/strict';

export const url = new URL(process.env.E2B_API_URL);
const http = await import(`node:${url.protocol.slice(0, -1)}`);
assert.equal(url.hostname, '127.0.0.1');
assert.equal(process.env.E2B_SANDBOX_URL, process.env.E2B_API_URL);

export async function until(condition) {
  for (const end = Date.now() + 20000; !(await condition()); await new Promise((wake) => setTimeout(wake, 10)))
    assert(Date.now() < end, `never true: ${condition}`);
}

export const out = async (box, command, options) => (await box.commands.run(command, options)).stdout;

// A request to a published port, as a browser would send it once DNS has led it to the server.
export const visit = (box, port, path, { body, headers, ...options } = {}) =>
  new Promise((resolve, reject) => {
    headers = { host: box.getHost(port), ...headers };
    const request = http.request({ host: url.hostname, port: url.port, servername: 'localhost', path, headers, ...options }, async (reply) => {
      const data = Buffer.concat(await reply.toArray());
      resolve({ status: reply.statusCode, headers: reply.headers, data, text: data.toString() });
    });
    request.on('upgrade', (reply, socket, head) => resolve({ status: reply.statusCode, socket, head }));
    request.on('error', reject).end(body);
  });

// Each argument names a case.
export async function runCases(cases) {
  for (const name of process.argv.slice(2)) await cases[name]();
  process.exit(0);
}
