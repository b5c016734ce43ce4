// The first page: how much died, when, where and why.

import { get } from './api.js';
import { brokerCards } from './broker.js';
import { causes, commonCard, inCommon, namesOneCause } from './causes.js';
import { h } from './dom.js';
import { nothingFound } from './filters.js';
import { ago, number } from './format.js';
import { eventually, incomplete } from './parts.js';
import { changed, currentFilter, filtered } from './place.js';
import { may } from './teams.js';
import { timeline } from './timeline.js';

/** @import { Report, Visit } from './types.js' */

/** @param {Visit} visit */
export function overview(visit) {
  const { signal, fresh } = visit;
  /** @type {Promise<Report>} */
  const report = get('report', changed(currentFilter(), { fresh: String(fresh) }), signal);
  return [
    eventually(
      'Reading the archive…',
      report.then((it) => content(it, visit)),
    ),
  ];
}

/** @param {Report} report @param {Visit} visit */
function content(report, visit) {
  const found = report.count > 0;
  // A shared console reads messages for it only when asked, and records that.
  const common = () =>
    inCommon(report) ?? (may('read') && namesOneCause(currentFilter()) && commonCard(visit));
  // An empty stretch keeps its timeline, which is the way out of it.
  const hasRange = currentFilter().has('since') || currentFilter().has('until');
  return [
    incomplete(report.unreadable),
    found && figures(report),
    (found || hasRange) && timeline(report),
    h(
      'div',
      'columns',
      h('div', 'stack', found ? [causes(report), common()] : nothingFound(report.unreadable)),
      h('div', 'stack', brokerCards(report, visit.signal)),
    ),
  ];
}

/** @param {Report} report */
function figures(report) {
  const fresh = report.new_count;
  const figure = (/** @type {string} */ value, /** @type {string} */ label) => [
    h('strong', '', value),
    h('span', 'muted', label),
  ];
  return h(
    'div',
    'figures',
    h(
      'a',
      { href: filtered('/messages'), id: 'all-messages' },
      figure(number(report.count), report.count === 1 ? 'dead letter' : 'dead letters'),
    ),
    h(
      'a',
      { href: filtered('/messages', { state: 'open' }), id: 'open-messages' },
      figure(number(report.open), 'still open'),
    ),
    h('div', '', figure(number(report.group_count), report.group_count === 1 ? 'cause' : 'causes')),
    h(
      'div',
      fresh ? 'alarming' : '',
      figure(number(fresh), fresh === 1 ? 'new cause' : 'new causes'),
    ),
    h('div', '', figure(report.last ? ago(report.last) : '', 'latest death')),
  );
}
