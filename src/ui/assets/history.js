// Past replays and dismissals, from the journal: also those made on the command line.

import {
  actor,
  cameBack,
  causeNames,
  chosen,
  entry,
  outcome,
  sentTo,
  tally,
  whyNot,
} from './act.js';
import { get } from './api.js';
import { h } from './dom.js';
import { number } from './format.js';
import { card, empty, eventually, incomplete, markMistake, table, textBox, when } from './parts.js';
import { HISTORY_FILTERS, changed, go, href } from './place.js';
import { parseSelection } from './selection.js';

/** @import { CauseNames } from './act.js' */
/** @import { Act, Journal, Visit } from './types.js' */

/** With `act` in the URL, that one entry. @param {Visit} visit */
export function pastActions({ signal, fresh }) {
  const here = new URLSearchParams(location.search);
  const id = here.get('act');
  const asked = id
    ? [['act', id]]
    : [...here].filter(([name]) => Object.hasOwn(HISTORY_FILTERS, name));
  /** @type {Promise<Journal>} */
  const journal = get('history', new URLSearchParams([...asked, ['fresh', String(fresh)]]), signal);
  const form = filters(here);
  const content = journal.then(
    ({ total, acts, unreadable }) => {
      const [first] = acts;
      if (!first) return [incomplete(unreadable) || none(asked.length > 0)];
      return [incomplete(unreadable), ...(id ? entry(first, signal) : [list(acts, total, signal)])];
    },
    (error) => (markMistake(form, error) ? null : Promise.reject(error)),
  );
  const back = h(
    'a',
    { href: href('/history', changed(here, { act: null })), 'data-key': 'u', 'data-back': true },
    '← History',
  );
  return [id ? h('div', 'row', back) : form, eventually('Reading the journal…', content)];
}

/** @param {URLSearchParams} here */
function filters(here) {
  const boxes = Object.entries(HISTORY_FILTERS).map(([name, words]) =>
    textBox(name, here.get(name), words),
  );
  const form = h(
    'form',
    { class: 'row act-filters', role: 'search' },
    boxes,
    h('button', '', 'Filter'),
  );
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => [
      name,
      String(value).trim() || null,
    ]);
    go(href('/history', changed(here, Object.fromEntries(typed))));
  });
  return form;
}

/** @param {boolean} isNarrowed */
function none(isNarrowed) {
  return isNarrowed
    ? empty('No entry matches', h('a', { href: '/history' }, 'See all of History'))
    : empty(
        'Nothing was replayed or dismissed yet',
        'Pick a cause on the ',
        h('a', { href: '/' }, 'overview'),
        ' to replay or dismiss them.',
      );
}

/** @param {Act[]} acts @param {number} total @param {AbortSignal} signal */
function list(acts, total, signal) {
  const names = causeNames(acts, signal);
  const cut = `The newest ${acts.length} of ${number(total)}; “Done before” finds older ones`;
  return card(
    'Replays and dismissals',
    total > acts.length && h('span', 'muted', cut),
    table(
      ['When (UTC)', 'Outcome', '#Messages', 'What', 'To', 'By'],
      acts.map((act) => row(act, names)),
      'acts',
    ),
  );
}

/** @param {Act} act @param {CauseNames} names */
function row(act, names) {
  const { rate } = parseSelection(act.selection);
  const link = {
    href: href('/history', changed(new URLSearchParams(location.search), { act: act.id })),
    'data-row': true,
    id: `row-${act.id}`,
  };
  return h(
    'tr',
    '',
    h('td', 'nowrap', h('a', link, when(act.at))),
    h('td', '', outcome(act)),
    h('td', 'num', tally(act)),
    h(
      'td',
      'wide',
      chosen(act, names),
      cameBack(act),
      whyNot(act, true),
      act.note && h('q', '', act.note),
    ),
    h('td', 'to', sentTo(act), rate && h('div', 'muted', `at most ${rate} a second`)),
    h('td', 'by muted', actor(act)),
  );
}
