// What an action would do, as the server planned it.

import { h } from './dom.js';
import { counted, destination, number, size } from './format.js';
import { incomplete, notice, table } from './parts.js';
import { notSent } from './results.js';

/** @import { Action, Dismissal, ReplayPlan } from './types.js' */

/** @param {ReplayPlan} plan @param {(string | null)[]} refusals For each route. */
export function replayPlan(plan, refusals) {
  const routes = plan.routes.map(({ to, messages, bytes, depth, warning }, at) =>
    h(
      'tr',
      '',
      h(
        'td',
        'wide',
        destination(to),
        warning && h('div', 'waits', refusals[at] ? `These would fail: ${refusals[at]}` : warning),
      ),
      h('td', 'num', h('strong', '', number(messages))),
      h('td', 'num', size(bytes)),
      h(
        'td',
        'depth',
        depth
          ? [
              `${number(depth.messages)} deep`,
              depth.consumers !== null && ', ',
              depth.consumers !== null &&
                h('span', depth.consumers ? '' : 'waits', counted(depth.consumers, 'consumer')),
            ]
          : '?',
      ),
    ),
  );
  const repeated = plan.repeated_ids.count;
  return [
    incomplete(plan.unreadable),
    routes.length
      ? table(['To', '#Messages', '#Size', 'Now'], routes)
      : h('p', '', plan.matched ? 'Nothing to send.' : 'No message matches.'),
    repeated > 0 &&
      notice(
        'warn',
        `${counted(repeated, 'message id')} more than once among them; each occurrence is sent.`,
      ),
    ...Object.entries(plan.changes).map(([change, count]) =>
      h('p', 'muted', `In ${counted(count, 'message')}: ${change}.`),
    ),
    ...notSent('Skips', plan.skipped),
    unrecordable(plan.warning),
  ];
}

/** @param {Dismissal} plan @param {Action} action */
export function dismissalPlan(plan, action) {
  const rows = Object.entries(plan.by_dlq).map(([dlq, count]) =>
    h('tr', '', h('td', 'wide', dlq), h('td', 'num', h('strong', '', number(count)))),
  );
  return [
    incomplete(plan.unreadable),
    rows.length ? table(['From', '#Messages'], rows) : h('p', '', `Nothing to ${action}.`),
    ...Object.entries(plan.unchanged).map(([state, count]) =>
      h('p', 'muted', `Left as ${state}: ${counted(count, 'message')}.`),
    ),
    ...notSent('Holds back', plan.held_back),
    unrecordable(plan.warning),
    plan.foreign > 0 &&
      h('p', 'muted', `Left to another environment or vhost: ${counted(plan.foreign, 'message')}.`),
    action === 'dismiss' &&
      h('p', 'muted', 'Dismissed messages stay in the archive, and can be reopened.'),
  ];
}

/** @param {string | null} warning Why the journal cannot be written, worded for the command line. */
function unrecordable(warning) {
  const cause = warning?.replace('--yes would fail: ', '');
  return cause && notice('bad', `It cannot be recorded, so it cannot be done: ${cause}`);
}
