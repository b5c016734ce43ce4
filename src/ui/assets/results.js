// How an action ended, and why messages were not sent.

import { byId, h } from './dom.js';
import { capitalised, counted, number } from './format.js';
import { closeButton, incomplete, notice, showDialog, table } from './parts.js';
import { messageHref } from './place.js';

/** @import { Child } from './dom.js' */
/** @import { Canary, NotSent, Summary } from './types.js' */

const MAX_NAMED = 6;

/** In place of the server's advice, which is worded for the command line. @type {Record<string, string>} */
const ADVICE = {
  no_destination: 'Choose “Another queue” to send them.',
  not_owned:
    'Choose “Another queue”, or have that one added to the team’s queues in the configuration.',
  to_dlq: 'Choose “Another queue”, and name the work queue.',
  no_such_destination: 'Declare it, or choose “Another queue”.',
  returned: 'Bind a queue for their routing key, or choose “Another queue”.',
  nacked: 'Let the queue empty, then replay them again at a rate that its consumer can take.',
  unreachable: 'Replay them again.',
  unconfirmed: 'They may have arrived. They stay open, so replaying them may deliver them twice.',
};

/** A line above every page, until it is closed. @param {'bad' | 'warn' | 'good'} tone @param {Child} text @param {Child[]} controls */
export function banner(tone, text, ...controls) {
  const close = h('button', { class: 'quiet', 'aria-label': 'Close this notice' }, '×');
  const line = notice(tone, h('p', '', text), h('div', 'buttons', controls, close));
  close.addEventListener('click', () => {
    line.remove();
    line.dispatchEvent(new Event('close'));
  });
  return byId('activity').appendChild(line);
}

/** @param {string} title @param {Child[]} content @param {Child[]} controls */
export function announce(title, content, controls) {
  const done = closeButton('Done');
  showDialog(title, content, h('div', 'buttons', controls, done));
  done.focus();
}

/** @param {string | null} act */
export function historyLink(act) {
  return act && h('a', { class: 'button', href: `/history?act=${act}` }, 'See it in History');
}

/**
 * Of those that were tried in vain: how many are known not to have arrived, and how many may have.
 * @param {number} failed @param {{reason: string, messages: number}[]} reasons
 */
export function failures(failed, reasons) {
  const unconfirmed = total(reasons.filter(({ reason }) => reason === 'unconfirmed'));
  return { refused: failed - unconfirmed, unconfirmed };
}

/** @param {{messages: number}[]} groups */
export function total(groups) {
  return groups.reduce((sum, group) => sum + group.messages, 0);
}

/** @param {Summary} summary */
export function headline({ sent, seconds, failed, skipped, remaining, cancelled }) {
  const held = total(skipped.filter((group) => group.owed));
  const { refused, unconfirmed } = failures(total(failed), failed);
  const sentences = [
    `Sent ${counted(sent, 'message')} in ${seconds.toFixed(1)} s.`,
    held && `${number(held)} held back.`,
    refused && `${number(refused)} failed.`,
    unconfirmed && `${number(unconfirmed)} unconfirmed, which may have arrived.`,
    remaining && `${cancelled ? 'Cancelled' : 'Stopped'} with ${number(remaining)} to go.`,
  ];
  return sentences.filter(Boolean).join(' ');
}

/** @param {Summary} summary */
export function details(summary) {
  return [
    summary.stopped && notice('bad', capitalised(summary.stopped)),
    ...(summary.canary ? canaryResult(summary.canary) : []),
    incomplete(summary.unreadable),
    ...notSent('Failed to send', summary.failed),
    ...notSent('Skipped', summary.skipped),
  ];
}

/** @param {Canary} canary */
function canaryResult({ verdict, causes }) {
  const rows = causes.map(({ cause, sent, came_back: cameBack, stopped }) =>
    h(
      'tr',
      '',
      h('td', 'wide', cause, stopped && h('div', 'waits', 'The rest stays open')),
      h('td', 'num', number(sent)),
      h('td', 'num', number(cameBack)),
    ),
  );
  return [h('p', '', `Canary: ${verdict}.`), table(['Cause', '#Sent', '#Came back'], rows)];
}

/** @param {string} verb @param {NotSent[]} groups */
export function notSent(verb, groups) {
  return groups.map((group) => {
    const { messages, reason, cause, owed } = group;
    const subject = counted(messages, 'message');
    const heading =
      reason === 'unconfirmed' ? `${subject} ${cause}` : `${verb} ${subject}: ${cause}`;
    if (!owed) return h('p', 'muted', `${heading}.`);
    return notice('warn', h('strong', '', heading), h('p', '', advice(group)), links(group));
  });
}

/** They open in another tab, so that the dialog stays. @param {NotSent} group */
function links({ messages, named }) {
  const link = (/** @type {string} */ href, /** @type {string} */ text, style = '') =>
    h('a', { class: style, href, target: '_blank' }, text);
  const first = named
    .slice(0, MAX_NAMED)
    .map(({ id, message_id: name }) => link(messageHref(id), name ?? id, 'mono clip'));
  const limit = named.length < messages ? ` (lists the first ${number(named.length)})` : '';
  const more = link(
    `/messages?id=${named.map(({ id }) => id).join()}`,
    `and ${number(messages - first.length)} more${limit}`,
  );
  return named.length > 0 && h('div', 'row', first, messages > first.length && more);
}

/** @param {NotSent} notSent */
function advice({ reason, mend }) {
  const usual = mend.includes('--') ? `With dlq-sink replay: ${mend}.` : `${capitalised(mend)}.`;
  return ADVICE[reason] ?? usual;
}
