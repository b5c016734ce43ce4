// The list of matching messages, a page at a time.

import { get } from './api.js';
import { causeText, commonCard, namesOneCause } from './causes.js';
import { fill, h } from './dom.js';
import { nothingFound } from './filters.js';
import { clock, counted, number, size } from './format.js';
import { badge, card, empty, eventually, incomplete, table, when } from './parts.js';
import { changed, currentFilter, href, messageHref, refresh } from './place.js';
import { actionButtons } from './actions.js';
import { may, mayAct } from './teams.js';

/** @import { Changes } from './place.js' */
/** @import { Scope } from './actions.js' */
/** @import { Hit, Page, Visit } from './types.js' */

/** Ticks outlast a turn of the page, but not a change of filter. @type {Set<string>} */
const ticked = new Set();
let tickedUnder = '';
/** Brings the boxes on show into line with `ticked`. */
let showTicks = () => {};

function untickAll() {
  ticked.clear();
  showTicks();
}

// After an action that left some undone, the ticks stay for the next try.
addEventListener('completed', untickAll);

/** @param {Visit} visit */
export function messages({ signal, fresh }) {
  const filter = currentFilter();
  if (tickedUnder !== String(filter)) ticked.clear();
  tickedUnder = String(filter);
  /** @type {Promise<Page>} */
  const page = get(
    'messages',
    changed(new URLSearchParams(location.search), { fresh: String(fresh) }),
    signal,
  );
  const hasOneCause = namesOneCause(filter);
  const found = eventually(
    'Searching…',
    page.then((it) => list(it, hasOneCause)),
  );
  if (!hasOneCause) return [found];
  // It arrives after the list, and stands beside it so that no row moves under the pointer.
  return [h('div', 'columns one-cause', found, commonCard({ signal, fresh }))];
}

/** A link to this list with another page or order. @param {Changes} changes */
function turned(changes) {
  return href('/messages', changed(new URLSearchParams(location.search), changes));
}

/** @param {Page} page @param {boolean} hasOneCause Then the columns that would only repeat it are left out. */
function list(page, hasOneCause) {
  if (!page.total) return [incomplete(page.unreadable), nothingFound(page.unreadable)];
  if (!page.hits.length)
    return [
      incomplete(page.unreadable),
      empty(
        `There is no page ${page.page}`,
        h('a', { href: turned({ page: null }) }, 'Go to the first'),
      ),
    ];
  const bar = h('div', 'row');
  const all = h('input', {
    type: 'checkbox',
    'aria-label': 'Tick this page',
    'data-key': 'a',
    id: 'tick-all',
  });
  const boxes = page.hits.map((hit) =>
    h('input', {
      type: 'checkbox',
      value: hit.id,
      id: `tick-${hit.id}`,
      'aria-label': `Tick ${hit.message_id ?? hit.id}`,
    }),
  );
  const sync = () => {
    for (const box of boxes) box.checked = ticked.has(box.value);
    all.checked = boxes.every((box) => box.checked);
    all.indeterminate = !all.checked && boxes.some((box) => box.checked);
    fill(bar, selection(page));
  };
  showTicks = sync;
  const tick = (/** @type {HTMLInputElement[]} */ some, /** @type {boolean} */ on) => {
    for (const box of some) ticked[on ? 'add' : 'delete'](box.value);
    sync();
  };
  all.addEventListener('change', () => tick(boxes, all.checked));
  for (const box of boxes) box.addEventListener('change', () => tick([box], box.checked));
  sync();

  const oldestFirst = new URLSearchParams(location.search).get('order') === 'oldest';
  const died = h(
    'a',
    {
      href: turned({ order: oldestFirst ? null : 'oldest', page: null }),
      title: 'Reverse the order',
    },
    `Died (UTC) ${oldestFirst ? '↑' : '↓'}`,
  );
  const headings = [
    ...(mayAct() ? [all] : []),
    died,
    'State',
    ...(hasOneCause ? [] : ['Origin queue', 'Reason', 'Cause']),
    ...(may('read') ? ['Message id'] : []),
    '#Size',
  ];
  const rows = page.hits.map((hit, at) => row(hit, boxes[at], hasOneCause));
  const readAt = h(
    'button',
    { class: 'quiet', onclick: refresh, title: 'Search again' },
    `As of ${clock(page.read_at)} UTC`,
  );
  return [
    incomplete(page.unreadable),
    card(
      counted(page.total, 'message'),
      [bar, pager(page)],
      table(headings, rows, 'messages'),
      h('footer', 'row', readAt, pager(page)),
    ),
  ];
}

/** @param {Hit} hit @param {HTMLInputElement | undefined} box @param {boolean} hasOneCause */
function row(hit, box, hasOneCause) {
  return h(
    'tr',
    'single',
    mayAct() && h('td', 'tick', box),
    h(
      'td',
      '',
      h(
        'a',
        { href: messageHref(hit.id), 'data-row': true, id: `row-${hit.id}` },
        when(hit.died_at),
      ),
    ),
    h('td', '', badge(hit.state), hit.copies > 1 && badge(`${hit.copies} copies`, '')),
    !hasOneCause && [
      h(
        'td',
        { class: 'clip', title: `Drained from ${hit.dlq} in vhost ${hit.vhost}` },
        hit.origin_queue ?? h('span', 'muted', `? → ${hit.dlq}`),
        hit.vhost !== '/' && h('span', 'muted', ` in ${hit.vhost}`),
      ),
      h('td', 'clip', hit.reason),
      h('td', { class: 'wide clip', title: hit.cause }, causeText(hit.cause)),
    ],
    may('read') &&
      h(
        'td',
        hasOneCause ? 'mono wide clip' : 'mono clip',
        hit.message_id ?? h('span', 'muted', hit.withheld ? 'withheld' : 'none'),
      ),
    h('td', 'num', size(hit.size)),
  );
}

/** What an action would take: the ticked messages, or else every match. @param {Page} page */
function selection(page) {
  const filter = currentFilter();
  const isAllDismissed = filter.get('state') === 'dismissed';
  const canReopen = !isAllDismissed && page.hits.some((hit) => hit.state === 'dismissed');
  const buttons = (/** @type {Scope} */ scope, /** @type {string} */ suffix) => [
    ...actionButtons(['replay', isAllDismissed ? 'reopen' : 'dismiss'], () => scope, { suffix }),
    ...actionButtons([canReopen && 'reopen'], () => scope, { suffix: ' the dismissed' }),
  ];
  if (!ticked.size) {
    const what = `Every match: ${counted(page.total, 'message')}${filter.size ? '' : '. No filter is applied.'}`;
    return buttons({ filter, what }, ` all ${number(page.total)}`);
  }
  // The ids alone decide, so that a tick does not slip out of a range such as the last hour.
  const chosen = changed(new URLSearchParams(), { id: [...ticked], state: filter.getAll('state') });

  return [
    h('button', { class: 'quiet', onclick: untickAll }, 'Untick all'),
    ...buttons(
      { filter: chosen, what: counted(ticked.size, 'ticked message') },
      ` ${number(ticked.size)} ticked`,
    ),
  ];
}

/** @param {Page} page */
function pager({ page, page_size: perPage, total, hits }) {
  const first = (page - 1) * perPage;
  const step = (
    /** @type {number} */ to,
    /** @type {string} */ key,
    /** @type {string} */ label,
  ) =>
    to >= 1 && (to - 1) * perPage < total
      ? h(
          'a',
          { class: 'button', href: turned({ page: to > 1 ? String(to) : null }), 'data-key': key },
          label,
        )
      : h('button', { disabled: true }, label);
  return h(
    'nav',
    { class: 'row', 'aria-label': 'Paging' },
    h('span', 'muted', `${number(first + 1)}–${number(first + hits.length)}`),
    step(page - 1, 'p', 'Previous'),
    step(page + 1, 'n', 'Next'),
  );
}
