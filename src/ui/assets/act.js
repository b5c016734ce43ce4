// One entry of History: what was asked, what came of it, and its messages.

import { get, session } from './api.js';
import { causeText, causes } from './causes.js';
import { fill, h } from './dom.js';
import { PAST_TENSE, capitalised, counted, destination, number } from './format.js';
import { badge, card, eventually, incomplete, pairs, when } from './parts.js';
import { changed } from './place.js';
import { failures, total } from './results.js';
import { parseSelection, terms } from './selection.js';

/** @import { Act, Report } from './types.js' */
/** @typedef {Promise<Map<string, string>>} CauseNames By signature. */

/** Green only if all went well. @param {Act} act */
export function outcome(act) {
  const { status, done, planned, failed, not_sent: reasons } = act;
  const { refused, unconfirmed } = failures(failed, reasons);
  if (status === 'running') return badge('running', 'environment');
  if (status === 'abandoned') return badge('broke off', 'failed');
  if (act.came_back) return badge(act.came_back < done ? 'some came back' : 'came back', 'failed');
  if (isComplete(act)) return badge(pastTense(act), PAST_TENSE[act.kind]);
  if (done === planned && !failed) return badge('incomplete', 'open');
  if (status === 'cancelled') return badge('cancelled', 'open');
  if (refused) return badge(done || unconfirmed ? 'partly failed' : 'failed', 'failed');
  return badge(status === 'stopped' ? 'stopped' : 'unconfirmed', 'open');
}

/** @param {Act} act */
function isComplete({ done, planned, failed, not_sent: reasons, stopped }) {
  return done === planned && !failed && !stopped && !reasons.some((reason) => reason.owed);
}

/** @param {Act} act */
function pastTense({ kind, copy }) {
  return copy ? 'copied' : PAST_TENSE[kind];
}

/** The causes under which its messages died again. @param {Act} act */
export function cameBack({ came_back_as: all }) {
  return all.map(({ signature, cause, messages }) => {
    const words = causeText(cause);
    const link = signature ? h('a', { href: `/?signature=${signature}` }, words) : words;
    return h('div', 'trouble', `${number(messages)} came back as `, link);
  });
}

/** @param {Act} act */
export function tally({ done, planned, failed, not_sent: reasons }) {
  const held = total(reasons.filter((reason) => reason.owed && !reason.tried));
  const { refused, unconfirmed } = failures(failed, reasons);
  return [
    h('strong', '', number(done)),
    done !== planned && ` of ${number(planned)}`,
    held > 0 && h('div', 'waits', `${number(held)} held back`),
    refused > 0 && h('div', 'waits', `${number(refused)} failed`),
    unconfirmed > 0 && h('div', 'waits', `${number(unconfirmed)} unconfirmed`),
  ];
}

/** @param {Act} act @param {boolean} tried Those that were tried in vain, or else those skipped. */
export function whyNot(act, tried) {
  const lines = act.not_sent
    .filter((reason) => reason.tried === tried)
    .map(({ messages, why }) => `${counted(messages, 'message')}: ${why}`);
  if (tried && act.stopped) lines.push(capitalised(act.stopped));
  return lines.map((line) => h('div', tried ? 'trouble' : '', line));
}

/** Where people sign in, a name that nobody vouched for says so. @param {Act} act */
export function actor({ by, verified }) {
  return session.name && !verified ? [`${by} `, badge('unverified', '')] : [by];
}

/** @param {Act} act */
export function sentTo({ destinations, selection }) {
  const { queue } = parseSelection(selection);
  if (!destinations.length) return queue ? [h('div', '', destination({ queue }))] : [];
  return destinations.map(([to, count]) =>
    h('div', '', destination(to), h('span', 'muted nowrap', ` × ${number(count)}`)),
  );
}

/** One search for all of them, and none if no act names a signature. @param {Act[]} acts @param {AbortSignal} signal @returns {CauseNames} */
export async function causeNames(acts, signal) {
  const signature = [...new Set(acts.flatMap((act) => parseSelection(act.selection).signatures))];
  if (!signature.length) return new Map();
  const query = new URLSearchParams({ signature: signature.join() });
  // Without the words, the signatures stay on show.
  return new Map(await get('causes', query, signal).catch(() => []));
}

/** @param {Act} act @param {CauseNames} names */
export function chosen(act, names) {
  if (act.selection === '(several teams)')
    return [h('div', '', 'Your part of an act that spans teams')];
  const { ids, signatures, others, isWhole } = parseSelection(act.selection);
  const cause = (/** @type {string} */ signature) => {
    const line = h('div', 'cause', `Signature ${signature}`);
    void names.then(
      (known) => known.has(signature) && fill(line, causeText(known.get(signature) ?? '')),
    );
    return line;
  };
  const all = [
    ...signatures.map(cause),
    ids > 0 && h('div', '', counted(ids, 'chosen message')),
    terms(others),
  ];
  return all.some(Boolean) ? all : [h('div', '', isWhole ? 'Every message' : 'Some messages')];
}

/** @param {Act} act */
function rate({ selection, done, at, ended_at: end }) {
  const limit = parseSelection(selection).rate;
  const seconds = end ? (Date.parse(end) - Date.parse(at)) / 1000 : 0;
  const took = seconds > 0 ? `; sent ${number(done)} in ${seconds.toFixed(1)} s` : '';
  return `${limit ? `At most ${limit} a second` : 'No limit'}${took}`;
}

/** The journal names only the messages that were sent, so the others are found by its selection. @param {Act} act */
function stillOpenLink(act) {
  if (isComplete(act)) return null;
  const { filter, isWhole } = parseSelection(act.selection);
  const href = `/messages?${changed(filter, { state: 'open' })}`;
  const label = isWhole
    ? 'See what is still open'
    : 'See open messages; the journal lacks the exact selection';
  return h('a', { class: 'button', href }, label);
}

/** @param {Act} act @param {AbortSignal} signal */
export function entry(act, signal) {
  const query = new URLSearchParams({ act: act.id });
  const some = (/** @type {HTMLElement[]} */ lines) => lines.length > 0 && lines;
  const titles = { replay: 'Replay', dismiss: 'Dismissal', reopen: 'Reopening', erase: 'Erasure' };
  const title = act.copy ? 'Copy' : titles[act.kind];
  const facts = pairs([
    ['outcome', outcome(act)],
    [pastTense(act), tally(act)],
    ['died again', some(cameBack(act))],
    ['why not all', some(whyNot(act, true))],
    ['skipped', some(whyNot(act, false))],
    ['selection', chosen(act, causeNames([act], signal))],
    ['to', some(sentTo(act))],
    ['rate', act.kind === 'replay' && rate(act)],
    ['note', act.note],
    ['by', actor(act)],
    ['began (UTC)', when(act.at)],
    ['id', h('span', 'mono', act.id)],
  ]);
  if (act.copy || act.kind === 'erase') return [card(title, null, h('div', 'pad', facts))];
  if (!act.done) return [card(title, stillOpenLink(act), h('div', 'pad', facts))];
  const link = h(
    'a',
    { class: 'button', href: `/messages?${query}` },
    `See its ${counted(act.done, 'message')}`,
  );
  const itsCauses = (/** @type {Report} */ report) => [
    incomplete(report.unreadable),
    report.count < act.done &&
      h(
        'p',
        'muted',
        `${counted(act.done - report.count, 'message')} of it can no longer be listed: expired or erased.`,
      ),
    report.count > 0 && causes(report),
  ];
  return [
    card(title, [link, stillOpenLink(act)], h('div', 'pad', facts)),
    eventually('Reading its messages…', get('report', query, signal).then(itsCauses)),
  ];
}
