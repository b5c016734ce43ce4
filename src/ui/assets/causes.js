// The failure groups of a report, and what the messages of one have in common.

import { get } from './api.js';
import { h } from './dom.js';
import { may } from './teams.js';
import { counted, number } from './format.js';
import { age, badge, card, eventually, table } from './parts.js';
import { changed, currentFilter, filtered, messageHref } from './place.js';
import { actionButtons } from './actions.js';
import { colour, sparkline } from './timeline.js';

/** @import { Group, Report, Visit } from './types.js' */

/** A cause, with its package and its masks toned down. @param {string} cause */
export function causeText(cause) {
  const [, qualifier = '', rest = cause] =
    /^((?:\w+\.)+)([A-Z]\w*(?:Exception|Error)\b.*)$/s.exec(cause) ?? [];
  const parts = rest.split(/(<\*>)/).map((part, at) => (at % 2 ? h('span', 'mask', part) : part));
  return [qualifier && h('span', 'qualifier', qualifier), ...parts];
}

/** @param {Report} report */
export function causes(report) {
  const unlisted = report.group_count - report.groups.length;
  const unlistedNew = report.new_count - report.groups.filter((group) => group.new).length;
  const legend =
    report.earlier_count || !report.new_count
      ? 'New: began in the last 24 hours'
      : 'All are new: nothing archived is older than 24 hours';
  return card(
    'Causes',
    h('span', 'muted', legend),
    table(
      ['#Messages', 'Cause', 'Over time', 'Last seen', h('span', 'unseen', 'Actions')],
      report.groups.map((group, rank) => row(group, rank, report.dlqs)),
      'causes',
    ),
    unlisted > 0 &&
      h(
        'p',
        'muted pad',
        `Not listed: ${counted(unlisted, 'smaller cause')}${unlistedNew ? `, ${number(unlistedNew)} of them new` : ''}. Narrow the filters to see them.`,
      ),
  );
}

/** @param {Group} group */
function whereItDied(group) {
  const words = [
    group.cause?.startsWith(group.message_type ?? '') ? null : group.message_type,
    group.reason,
    group.origin_queue && `in ${group.origin_queue}`,
    `→ ${group.dlqs.join(', ')}`,
  ];
  return words.filter(Boolean).join(' ');
}

/** @param {Group} group @param {number} rank @param {Report['dlqs']} dlqs */
function row(group, rank, dlqs) {
  const { signature } = group;
  const link = signature ? filtered('/messages', { signature }) : messageHref(group.sample_id);
  const scope = () => ({
    filter: changed(currentFilter(), { signature }),
    what: `${group.cause} (${counted(group.count, 'message')})`,
  });
  const share = (/** @type {number} */ count, /** @type {string} */ state) =>
    h('div', 'muted', `${count === group.count ? 'all' : count ? number(count) : 'none'} ${state}`);
  const canDismiss = group.open > 0 || !group.dismissed;
  const buttons = actionButtons(
    ['replay', canDismiss && 'dismiss', group.dismissed > 0 && 'reopen'],
    scope,
    { owner: String(signature), rights: group.dlqs.flatMap((label) => dlqs[label]?.may ?? []) },
  );
  return h(
    'tr',
    group.open ? colour(rank) : `${colour(rank)} settled`,
    h(
      'td',
      'num keyed',
      h('strong', '', number(group.count)),
      group.dismissed < group.count && share(group.open, 'open'),
      group.dismissed > 0 && share(group.dismissed, 'dismissed'),
      group.repeat_deaths > 0 && share(group.repeat_deaths, 'died again'),
    ),
    h(
      'td',
      'wide',
      group.new && badge('new'),
      h(
        'a',
        { class: 'cause', href: link, 'data-row': true, id: `cause-${signature}` },
        causeText(group.cause || 'Properties that make no sense'),
      ),
      h(
        'div',
        'muted',
        whereItDied(group),
        ' · ',
        h('span', 'mono', signature),
        ' · ',
        h('a', { href: messageHref(group.sample_id), id: `sample-${signature}` }, 'sample'),
      ),
    ),
    h('td', 'trend', sparkline(group.counts, rank)),
    h('td', 'nowrap seen', age(group.last), h('div', 'muted', 'began ', age(group.began))),
    h('td', 'actions', signature && buttons),
  );
}

/** @param {URLSearchParams} filter */
export function namesOneCause(filter) {
  return filter.getAll('signature').flatMap((it) => it.split(',')).length === 1;
}

/** The last report, so that turning a page does not sample again. @type {[string, Report] | null} */
let lastReport = null;

/** For the cause that the filter names. Without the right to read, only the cause itself. @param {Visit} visit */
export function commonCard({ signal, fresh }) {
  const filter = currentFilter();
  const ask = async () => {
    if (fresh || lastReport?.[0] !== String(filter))
      lastReport = [String(filter), await get(may('read') ? 'common' : 'report', filter, signal)];
    const [group] = lastReport[1].groups;
    return inCommon(lastReport[1]) ?? (group && card('Cause', null, h('div', 'pad', named(group))));
  };
  return eventually('Looking for what they have in common…', ask());
}

/** @param {Group} group */
function named(group) {
  return [h('p', 'cause', causeText(group.cause)), h('p', 'muted', whereItDied(group))];
}

/** @param {Report} report */
export function inCommon({ common, groups: [group] }) {
  if (!common || !group) return null;
  const basis =
    common.sampled === group.count
      ? `all ${counted(group.count, 'message')}`
      : `a sample of ${common.sampled}`;
  const findings = common.findings.map(({ before, code, after }) =>
    h('li', '', `${before} `, h('code', '', code), ` ${after}`),
  );
  return card(
    'In common',
    h('span', 'muted', `From ${basis}`),
    h(
      'div',
      'pad',
      named(group),
      findings.length ? h('ul', 'findings', findings) : h('p', 'muted', 'Nothing stands out.'),
    ),
  );
}
