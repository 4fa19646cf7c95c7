// Usage: node egress-peer.mjs PREFIX HOST:PORT. Runs each line of input under @anthropic-ai/sandbox-runtime, used as a
// library, and answers with one line that holds the command's output.
import { exec } from 'node:child_process'
import { createInterface } from 'node:readline'
import { promisify } from 'node:util'

const [prefix, allowed] = process.argv.slice(2)
const { SandboxManager } = await import(`${prefix}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js`)
await SandboxManager.initialize({
  network: { allowedDomains: [allowed], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ['.'], denyWrite: [] },
})
for await (const line of createInterface({ input: process.stdin })) {
  const { stdout } = await promisify(exec)(await SandboxManager.wrapWithSandbox(line))
  SandboxManager.cleanupAfterCommand()
  console.log(`done ${stdout.trim()}`)
}
await SandboxManager.reset()
