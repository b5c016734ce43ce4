// Starts the console, and shows the view that the URL names.

import { watchActivity } from './activity.js';
import { ApiError, adoptToken, get, session } from './api.js';
import { byId, dialogById, fill, h } from './dom.js';
import { filterBar, withFilter } from './filters.js';
import { pastActions } from './history.js';
import { onKey } from './keys.js';
import { message } from './message.js';
import { messages } from './messages.js';
import { overview } from './overview.js';
import { empty, explain, markMistake, notice } from './parts.js';
import { filtered, go, refresh } from './place.js';
import { keepPosition, noteFocus } from './position.js';
import { showPerson, signedOut } from './teams.js';

/** @import { Child } from './dom.js' */
/** @import { Move } from './place.js' */
/** @import { Visit } from './types.js' */

/** @type {Record<string, {title: string, draw: (visit: Visit) => Child[], hasFilters?: boolean}>} */
const VIEWS = {
  '/': { title: 'Overview', draw: overview, hasFilters: true },
  '/messages': { title: 'Messages', draw: messages, hasFilters: true },
  '/history': { title: 'History', draw: pastActions },
};

const WRONG_TOKEN = 'That token is not this console’s. It may be from an earlier start.';

const view = byId('view');
let visit = new AbortController();

/** @param {Move} move @param {boolean} fresh It is the same page, read again. */
function render(move, fresh = false) {
  if (!session.environment) return void start();
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const { title, draw, hasFilters } = VIEWS[location.pathname] ?? {
    title: 'Message',
    draw: message,
  };
  document.title = `${title} · ${session.environment} · dlq-sink`;
  for (const link of document.querySelectorAll('.top nav a')) {
    const path = new URL(link.getAttribute('href') ?? '', location.href).pathname;
    // In History, `act` names the open entry. Elsewhere it is a filter, so it does not cross over.
    const isFilter = path !== '/history' && location.pathname !== '/history';
    link.setAttribute('href', filtered(path, isFilter ? {} : { act: null }));
    link.setAttribute('aria-current', VIEWS[path]?.title.startsWith(title) ? 'page' : 'false');
  }
  if (!fresh) for (const dialog of document.querySelectorAll('dialog')) dialog.close();
  keepPosition(move, () => {
    // Reading again must not take away what is being typed.
    if (!fresh) fill(byId('filters'), hasFilters && filterBar());
    const content = () => draw({ signal, fresh });
    fill(view, hasFilters ? withFilter(signal, content) : content());
  });
}

/** @param {ApiError} refusal @param {boolean} isWrong Whether a token was just given. */
function showLocked(refusal, isWrong) {
  session.environment = '';
  fill(byId('filters'));
  if (refusal.field?.[0] !== 'token') return void fill(view, signedOut(explain(refusal)));
  const link = h('input', {
    type: 'password',
    name: 'token',
    'aria-label': 'Link or token',
    placeholder: 'Paste the link or its token',
    autocomplete: 'off',
  });
  const form = h('form', 'row unlock', link, h('button', 'primary', 'Unlock'));
  const reject = (/** @type {string} */ cause) =>
    markMistake(form, new ApiError(401, cause, ['token', '']));
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    if (!adoptToken(link.value))
      reject('That is not a token. Paste the whole link, or the 48 characters after “token=”.');
    else void start(() => reject(WRONG_TOKEN));
  });
  const advice = [
    'Open the link that ',
    h('code', '', 'dlq-sink ui'),
    ' printed, or paste it here to stay on this page. Each start makes a new one.',
  ];
  fill(view, empty('This console needs its token', advice), form);
  link.focus();
  if (isWrong) reject(WRONG_TOKEN);
}

/** @param {() => unknown} [onRefusal] */
async function start(onRefusal) {
  const hasToken = Boolean(location.hash);
  if (hasToken) {
    adoptToken(location.hash);
    history.replaceState(null, '', location.pathname + location.search);
  }
  try {
    Object.assign(session, await get('session'));
  } catch (error) {
    if (error instanceof ApiError && error.status === 401)
      (onRefusal ?? showLocked)(error, hasToken);
    else fill(view, notice('bad', explain(error)));
    return;
  }
  fill(byId('environment'), session.environment).hidden = false;
  fill(byId('archive'), session.archive);
  showPerson();
  await watchActivity();
  render('link');
}

/** Follows our own links without loading the page again. @param {MouseEvent} event */
function onClick(event) {
  if (!(event.target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey)
    return;
  const inPlainCell =
    event.target.closest('td:not(:has(input, button))') && !String(getSelection());
  const link =
    event.target.closest('a') ??
    (inPlainCell && event.target.closest('tr')?.querySelector('a[data-row]'));
  if (!(link instanceof HTMLAnchorElement) || link.target) return;
  event.preventDefault();
  noteFocus(link);
  go(link.href, link.hasAttribute('data-back') ? 'back' : 'link');
}

function toggleTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (localStorage.getItem('theme') ?? system) === 'dark' ? 'light' : 'dark';
  if (next === system) localStorage.removeItem('theme');
  else localStorage.setItem('theme', next);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem('theme') ?? '';
}

addEventListener('popstate', () => (location.hash ? start() : render('back')));
addEventListener('navigated', (event) => render(/** @type {CustomEvent} */ (event).detail));
addEventListener('stale', () => render('stay', true));
addEventListener('locked', (event) => showLocked(/** @type {CustomEvent} */ (event).detail, false));
addEventListener('click', onClick);
addEventListener('keydown', onKey);
byId('refresh').addEventListener('click', refresh);
byId('theme').addEventListener('click', toggleTheme);
byId('help').addEventListener('click', () => dialogById('shortcuts').showModal());
applyTheme();
void start();
