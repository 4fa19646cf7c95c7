// From the options of sandboxRun() to a sandbox's settings.
import { CordonError, refuseUnknown } from "../errors.js";
import type { Settings } from "../settings.js";

export interface Secret {
  /** The variable that holds a placeholder inside. */
  env: string;
  /** The default is your own variable of that name. */
  value?: string;
  /** Where the value may go. */
  host: string | readonly string[];
}

/** It also takes any setting of Sandbox.open(). */
export interface SandboxRunOptions extends Omit<Settings, "packages" | "secrets" | "name"> {
  /** A language, or any program that takes a script's path. The default is python3. */
  interpreter?: string;
  timeoutSecs?: number;
  /** Under the SDK's own run(), whether the calls share one sandbox. Under this package's, they always do. */
  persist?: boolean;
  /** From npm for JavaScript and TypeScript, and otherwise from pip. */
  packages?: readonly string[] | Settings["packages"];
  secrets?: readonly Secret[];
}

export interface RunPlan {
  language: string;
  persist: boolean | undefined;
  settings: Settings;
}

const NODE = /^(node|nodejs|js|javascript|ts|typescript)$/;
const LANGUAGE = /^(python3?|py|bash|sh|ruby|go|rust|java|c|cpp|php|perl)$/;

function readSecret(secret: Secret): Record<string, unknown> {
  refuseUnknown(secret, ["env", "value", "host"], "a secret");
  if ("value" in secret && !secret.value) throw new CordonError("invalid", `the secret ${secret.env} has no value`);
  const from = secret.value === undefined ? undefined : { value: secret.value };
  return { env: secret.env, hosts: secret.host, from };
}

export function planRun(options: SandboxRunOptions): RunPlan {
  const { interpreter = "python3", timeoutSecs, persist, packages, secrets, ...rest } = options;
  const settings: Settings = { ...rest };
  if (timeoutSecs !== undefined) settings.timeout = timeoutSecs;
  if (secrets) settings.secrets = secrets.map(readSecret);
  if (Array.isArray(packages)) settings.packages = { [NODE.test(interpreter) ? "npm" : "pip"]: packages };
  else if (packages) settings.packages = packages as Settings["packages"];

  if (NODE.test(interpreter) || LANGUAGE.test(interpreter) || settings.runtimes?.[interpreter]) {
    return { language: interpreter, persist, settings };
  }
  settings.runtimes = { ...settings.runtimes, interpreter: { file: "main", run: [interpreter, "{file}"] } };
  return { language: "interpreter", persist, settings };
}
