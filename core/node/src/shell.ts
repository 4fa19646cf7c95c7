// Lines of shell, as commands.

/** Runs the line with bash, or with sh in an image that has none. With `mergeErrors`, all output is in one order. */
export function shellCommand(line: string, { mergeErrors = false }: { mergeErrors?: boolean } = {}): string[] {
  const choose = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"';
  return ["sh", "-c", mergeErrors ? `exec 2>&1; ${choose}` : choose, line];
}

export function shellWord(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
