// The filter bar. The server checks the filters with the code that the command line uses.

import { ApiError, get, session } from './api.js';
import { byId, h } from './dom.js';
import {
  copyButton,
  empty,
  eventually,
  explain,
  lockIfRefused,
  markMistake,
  notice,
  textBox,
  unmarkMistakes,
} from './parts.js';
import { changed, currentFilter, filtered, go, href } from './place.js';
import { FIELDS, term } from './selection.js';
import { CONTENT_FILTERS, may, onlySomeTeams } from './teams.js';

/** @import { Child } from './dom.js' */

const FLAGS = { ignore_case: 'Ignore case', regex: 'Regular expression' };
const RANGES = {
  '': 'All time',
  '1h': 'Last hour',
  '6h': 'Last 6 hours',
  '24h': 'Last 24 hours',
  '7d': 'Last 7 days',
  '30d': 'Last 30 days',
};
const STATES = { '': 'Any state', open: 'Open', replayed: 'Replayed', dismissed: 'Dismissed' };

/** The filter on show, with its times written out. */
let pinned = '';

export function filterBar() {
  const filter = currentFilter();
  const more = h('div', { class: 'more', id: 'more-filters', hidden: true }, fields(filter));
  const toggle = h(
    'button',
    {
      type: 'button',
      id: 'toggle-filters',
      'data-key': 'f',
      'aria-expanded': 'false',
      'aria-controls': more.id,
    },
    'Filters',
  );
  toggle.addEventListener('click', () => {
    showBoxes(Boolean(more.hidden));
    more.querySelector('input')?.focus();
  });
  const text = h('input', {
    type: 'search',
    id: 'search',
    name: 'text',
    value: filter.get('text'),
    'data-key': '/',
    'aria-label': 'Search',
    placeholder: may('read')
      ? 'Search messages, or paste an id or a signature'
      : 'Paste an archive id or a signature',
    autocomplete: 'off',
    spellcheck: 'false',
  });
  const range = filter.has('until') ? 'custom' : (filter.get('since') ?? '');
  const time = choice('Time', RANGES, range);
  time.addEventListener('change', () => {
    for (const box of more.querySelectorAll('input')) {
      if (box.name === 'since' || box.name === 'until')
        box.value = box.name === 'since' ? time.value : '';
    }
  });
  const state = Object.assign(choice('State', STATES, filter.getAll('state').join()), {
    name: 'state',
  });
  const form = h(
    'form',
    { class: 'filters', role: 'search' },
    h(
      'div',
      'row',
      h('div', 'search', text),
      time,
      state,
      toggle,
      h('button', { class: 'primary', id: 'submit-filters' }, 'Search'),
      copyButton('Copy link', lastingLink),
    ),
    more,
    chips(filter, location.pathname),
  );
  // Whatever starts a search, it takes every box as it stands.
  for (const select of [time, state]) select.addEventListener('change', () => form.requestSubmit());
  let asking = new AbortController();
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    asking.abort();
    asking = new AbortController();
    void search(form, asking.signal);
  });
  return form;
}

/** @param {HTMLFormElement} form @param {AbortSignal} signal */
async function search(form, signal) {
  const typed = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  unmarkMistakes(form);
  try {
    const query = new URLSearchParams(await get('interpret', new URLSearchParams(typed), signal));
    const isLookUp = query.has('id') && !currentFilter().has('id');
    if (form.isConnected) go(href(isLookUp ? '/messages' : location.pathname, query));
  } catch (error) {
    if (signal.aborted || !form.isConnected) return;
    if (!lockIfRefused(error) && !showMistake(error))
      form.append(h('p', { class: 'mistake', role: 'alert' }, explain(error)));
  }
}

/** @param {boolean} open */
function showBoxes(open) {
  byId('more-filters').hidden = !open;
  byId('toggle-filters').setAttribute('aria-expanded', String(open));
}

/** @param {unknown} error */
function showMistake(error) {
  if (!(error instanceof ApiError && error.field)) return false;
  if (Object.hasOwn(FIELDS, error.field[0])) showBoxes(true);
  return markMistake(byId('filters'), error);
}

/** Draws a view once the filter in the URL is known to be usable. @param {AbortSignal} signal @param {() => Child[]} draw */
export function withFilter(signal, draw) {
  const accept = (/** @type {string} */ query) => {
    pinned = query;
    const testsContents = CONTENT_FILTERS.some((name) => currentFilter().get(name));
    return [testsContents && onlySomeTeams('read'), ...draw()];
  };
  const refuse = (/** @type {unknown} */ error) => {
    if (!(error instanceof ApiError && error.field) || error.status === 401) throw error;
    return showMistake(error)
      ? empty('A filter cannot be used', 'Correct the box that is marked above.')
      : notice('bad', `The link’s “${error.field[0]}” cannot be used: ${error.message}.`);
  };
  pinned = String(currentFilter());
  return [eventually('', get('pin', currentFilter(), signal).then(accept, refuse))];
}

/** A link that shows the same messages tomorrow. */
function lastingLink() {
  const here = new URLSearchParams(location.search);
  const query = changed(new URLSearchParams(pinned), {
    page: here.get('page'),
    order: here.get('order'),
  });
  return location.origin + href(location.pathname, query);
}

/** @param {string} label @param {Record<string, string>} options @param {string} current */
function choice(label, options, current) {
  const listed = Object.entries(options).map(([value, text]) =>
    h('option', { value, selected: value === current }, text),
  );
  const custom =
    !Object.hasOwn(options, current) &&
    h('option', { value: current, selected: true, hidden: true }, 'Custom');
  return h('select', { 'aria-label': label, id: `choose-${label}` }, listed, custom);
}

/** A filter that is given twice gets two boxes. @param {URLSearchParams} filter */
function fields(filter) {
  const unused = (/** @type {string} */ name) =>
    may('read') || !CONTENT_FILTERS.includes(name) ? [''] : [];
  const boxes = Object.entries(FIELDS).flatMap(([name, words]) =>
    (filter.has(name) ? filter.getAll(name) : unused(name)).map((value) =>
      textBox(name, value, words),
    ),
  );
  if (!may('read')) return boxes;
  const add = h('button', { type: 'button' }, 'Add a header');
  add.addEventListener('click', () => {
    const box = textBox('header', '', FIELDS.header ?? ['', '']);
    add.before(box);
    box.focus();
  });
  const flags = Object.entries(FLAGS).map(([name, label]) =>
    h(
      'label',
      'inline',
      h('input', { type: 'checkbox', name, value: 'true', checked: filter.get(name) === 'true' }),
      label,
    ),
  );
  return [...boxes, add, h('div', 'row', flags)];
}

/** Everything that narrows the view, each with a way to take it off. @param {URLSearchParams} filter @param {string} path */
function chips(filter, path) {
  const all = [...filter].map(([name, value]) => {
    const without = filtered(path, {
      [name]: filter.getAll(name).filter((other) => other !== value),
    });

    return h(
      'a',
      { class: 'chip', href: without, title: 'Remove this filter' },
      term(name, value),
      '×',
    );
  });
  return all.length > 0 && h('div', 'row chips', all, h('a', { href: path }, 'Clear all'));
}

/** What to show in place of no results. @param {string[]} unreadable */
export function nothingFound(unreadable) {
  if (unreadable.length)
    return empty(
      'Nothing matches in what could be read',
      'The rest of the archive may hold matches.',
    );
  return currentFilter().size
    ? empty(
        'No message matches',
        'Remove a filter above, or ',
        h('a', { href: location.pathname }, 'clear them all'),
        '.',
      )
    : empty(
        session.name ? 'Your teams’ queues have no dead letters' : 'The archive is empty',
        'Dead letters appear here once ',
        h('code', '', 'dlq-sink run'),
        ' has drained them.',
      );
}
