// The status page. Every text goes in as a text node, since sandboxes choose their own names and commands.
const REFRESH_MS = 2000;
const LONGEST_LABELS = 160;
const ASKS = { host: 'Connect to', tool: 'Run the tool', port: 'Publish the port' };
const RESTORED = 'cordon.restored_from';

const find = (id) => document.getElementById(id);
let chosen = null; // the sandbox whose details are shown
let round = 0; // a refresh that a later one has overtaken shows nothing
let timer;
let isOutOfTouch = false;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const theirs = (text) => make('span', 'theirs', text);
const clock = (time) => new Date(time).toLocaleTimeString();
const percent = (number) => `${number.toFixed(number < 10 ? 1 : 0)}%`;

function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

function timeLeft(time) {
  const seconds = Math.max(0, Math.round((new Date(time) - Date.now()) / 1000));
  if (seconds < 120) return `in ${seconds} s`;
  if (seconds < 7200) return `in ${Math.round(seconds / 60)} min`;
  return `in ${Math.round(seconds / 3600)} h`;
}

function say(problem) {
  find('problem').textContent = problem;
  find('problem').hidden = !problem;
}

// Paths are relative, so the page also works beneath a proxy's prefix.
async function call(method, path, body) {
  const headers = { 'X-API-Key': sessionStorage.getItem('key') };
  const reply = await fetch(path, { method, headers, body: body && JSON.stringify(body), cache: 'no-store' });
  const json = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw Object.assign(new Error(json.message), { status: reply.status });
  return json;
}

function button(label, action) {
  const element = make('button', '', label);
  element.addEventListener('click', async () => {
    element.disabled = true;
    try {
      await action();
      say('');
    } catch (error) {
      say(error.message);
    }
    element.disabled = false;
    refresh();
  });
  return element;
}

// Keeps the elements that have not changed, so that a refresh takes no click, focus or selection from the reader.
function update(parent, fresh) {
  fresh.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (old.dataset.key && old.dataset.key === child.dataset.key) {
      old.className = child.className;
      update(old, [...child.children]);
    } else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > fresh.length) parent.lastElementChild.remove();
}

// `points` are [x, y], with x rising. `top` is the y at the upper edge.
function line(points, top) {
  const svg = document.createElementNS('http://www.w3.org/2000/svg', 'svg');
  const path = document.createElementNS(svg.namespaceURI, 'polyline');
  const first = points[0]?.[0];
  const span = points.at(-1)?.[0] - first || 1;
  svg.setAttribute('viewBox', '0 0 100 100');
  svg.setAttribute('preserveAspectRatio', 'none');
  svg.setAttribute('aria-hidden', 'true');
  path.setAttribute('points', points.map(([x, y]) => `${((x - first) / span) * 100},${100 - (y / (top || 1)) * 100}`).join(' '));
  svg.append(path);
  return svg;
}

function tenantCard(tenant, isAlone) {
  const rows = [
    ['Open sandboxes', tenant.max_sandboxes, String],
    ['Memory reserved', tenant.max_memory, size],
    ['Stored', tenant.max_stored, size],
  ];
  const figures = rows
    .filter(([, quota]) => 'most' in quota)
    .map(([label, { taken, most }, format]) => make('div', '', make('span', 'faint', label), `${format(taken)} of ${format(most)}`));
  return make('li', '', make('strong', '', tenant.name || (isAlone ? 'This server' : 'Operator')), ...figures);
}

function questionItem(box, question, mayAnswer) {
  const answer = (word) => () => call('POST', `cordon/sandboxes/${box.sandboxID}/answer`, { number: question.number, answer: word });
  const text = make('div', '', theirs(`${ASKS[question.kind] ?? 'Allow'} ${question.subject}?`), make('code', 'theirs', question.detail), make('small', 'id', box.sandboxID));
  const buttons = [button('Allow once', answer('once')), button('Allow for this sandbox', answer('run')), button('Deny', answer('no'))];
  const item = make('li', '', text, ...(mayAnswer ? buttons : [make('small', '', 'Waits for the operator')]));
  item.dataset.question = `${box.sandboxID} ${question.number}`;
  return item;
}

function labelsOf(box) {
  const pairs = Object.entries(box.metadata).filter(([name]) => name !== RESTORED);
  const labels = [box.tenant, box.name, ...pairs.map(([name, value]) => `${name}=${value}`)].filter(Boolean).join(' · ');
  return labels.length > LONGEST_LABELS ? `${labels.slice(0, LONGEST_LABELS)}…` : labels;
}

function sandboxRow(box) {
  const id = box.sandboxID;
  const isRunning = box.state === 'running';
  const last = box.samples.at(-1);
  const open = button(id, () => (chosen = chosen === id ? null : id));
  open.className = 'id';
  const trend = (name, top) => line(box.samples.map((sample, index) => [index, sample[name]]), top);
  const mostMemory = Math.max(...box.samples.map((sample) => sample.memory));
  const toggle = isRunning
    ? button('Pause', () => call('POST', `sandboxes/${id}/pause`, {}))
    : button('Resume', () => call('POST', `v2/sandboxes/${id}/connect`, {}));
  const kill = button('Kill', () => confirm(`Kill ${id}, and delete its files?`) && call('DELETE', `sandboxes/${id}`));
  const cells = [
    [open, make('div', 'faint theirs', labelsOf(box))],
    [theirs(box.alias)],
    [make('span', box.state, box.state), make('small', '', box.open ? '' : ' files only')],
    last && isRunning ? [trend('load', 1000), percent(last.load / 10)] : [],
    last ? [trend('memory', mostMemory), size(last.memory)] : [],
    [isRunning ? timeLeft(box.endAt) : ''],
    [toggle, kill],
  ];
  const row = make('tr', id === chosen ? 'chosen' : '', ...cells.map((cell) => make('td', '', ...cell)));
  row.dataset.key = id;
  return row;
}

function chart(title, metrics, name, format, least) {
  const points = metrics.map((metric) => [+new Date(metric.timestamp), metric[name]]);
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const caption = make('figcaption', '', make('strong', '', title));
  if (!points.length) return make('figure', '', caption, make('small', '', 'No samples'));
  caption.append(make('small', '', `now ${format(points.at(-1)[1])}, peak ${format(peak)}`));
  const times = make('div', '', make('time', '', clock(points[0][0])), make('time', '', clock(points.at(-1)[0])));
  return make('figure', '', caption, line(points, Math.max(peak, least)), times);
}

function showDetail(id, [metrics, { logs }]) {
  find('detail-id').textContent = id;
  update(find('charts'), [
    chart('Processor', metrics, 'cpuUsedPct', percent, 100),
    chart('Memory', metrics, 'memUsed', size, 1 << 20),
    chart('Files', metrics, 'diskUsed', size, 1 << 20),
  ]);
  update(find('events'), logs.map((entry) => make('li', entry.level, make('time', '', clock(entry.timestamp)), theirs(entry.message))));
}

function showStatus(status) {
  const { sandboxes, count } = status;
  const questions = sandboxes.flatMap((box) => (box.questions ?? []).map((each) => questionItem(box, each, status.operator)));
  document.title = questions.length ? `(${questions.length}) Cordon` : 'Cordon';
  find('version').textContent = status.version;
  find('count').textContent = count > sandboxes.length ? `${sandboxes.length} of ${count}` : count;
  find('asking').hidden = !questions.length;
  update(find('tenants'), status.tenants.map((tenant) => tenantCard(tenant, status.tenants.length === 1)));
  update(find('questions'), questions);
  update(find('sandboxes'), sandboxes.map(sandboxRow));
}

function showSignedIn(isSignedIn) {
  find('sign-in').hidden = isSignedIn;
  find('sign-out').hidden = !isSignedIn;
  document.querySelector('main').hidden = !isSignedIn;
}

function signOut() {
  round++;
  clearTimeout(timer);
  sessionStorage.removeItem('key');
  for (const id of ['tenants', 'questions', 'sandboxes', 'charts', 'events']) find(id).replaceChildren();
  showSignedIn(false);
  find('key').focus();
}

async function refresh() {
  const own = ++round;
  clearTimeout(timer);
  try {
    const status = await call('GET', 'cordon/status');
    const id = status.sandboxes.find((box) => box.sandboxID === chosen)?.sandboxID;
    const paths = [`sandboxes/${id}/metrics`, `v2/sandboxes/${id}/logs?direction=backward&limit=200`];
    const detail = id && (await Promise.all(paths.map((path) => call('GET', path))));
    if (own !== round) return;
    showStatus(status);
    find('detail').hidden = !id;
    if (id) showDetail(id, detail);
    showSignedIn(true);
    if (isOutOfTouch || status.problem) say(status.problem ?? '');
    isOutOfTouch = Boolean(status.problem);
  } catch (error) {
    if (own !== round) return;
    if (error.status === 401) {
      say('That key is not known here.');
      return signOut();
    }
    isOutOfTouch = true;
    say(error.status ? error.message : 'The server does not answer.');
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

find('sign-out').addEventListener('click', signOut);
find('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  // A header can hold nothing else.
  sessionStorage.setItem('key', find('key').value.trim().replace(/[^!-~]/g, '?'));
  find('key').value = '';
  say('');
  refresh();
});

if (sessionStorage.getItem('key')) refresh();
else signOut();
