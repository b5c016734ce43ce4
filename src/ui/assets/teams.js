// What this person may do. The server decides; this only keeps the page from offering more.

import { session } from './api.js';
import { byId, fill, h } from './dom.js';
import { empty } from './parts.js';

/** @import { Right } from './types.js' */

/** The filters that test what a message holds. */
export const CONTENT_FILTERS = ['text', 'header', 'where', 'message_id'];

/** On any queue. @param {Right} right */
export function may(right) {
  return session.may.includes(right);
}

export function mayAct() {
  return may('replay') || may('dismiss');
}

/** Says which teams count, if some of this person's lack `right`. @param {Right} right */
export function onlySomeTeams(right) {
  const names = (/** @type {boolean} */ has) =>
    session.teams.filter((team) => team.may.includes(right) === has).map((team) => team.name);
  return (
    names(false).length > 0 &&
    h(
      'p',
      'muted',
      `This covers only the queues of ${names(true).join(', ')}, since ${names(false).join(', ')} may not ${right} messages.`,
    )
  );
}

export function showPerson() {
  const { name, teams } = session;
  const rights = teams.map(
    (team) => `${team.name}: ${['count', ...team.may].join(', ')} in ${team.queues.join(', ')}`,
  );
  const person = fill(
    byId('person'),
    name,
    h('span', 'muted', ` · ${teams.map((team) => team.name).join(', ')}`),
  );
  Object.assign(person, { hidden: !name, title: rights.join('\n') });
  Object.assign(byId('read-only'), {
    hidden: mayAct(),
    title: name
      ? 'None of your teams may replay or dismiss'
      : 'Start it with --allow-replay to replay and dismiss',
  });
}

/** Loading the page again lets the proxy sign the person in, and back to this place. @param {string} cause */
export function signedOut(cause) {
  const again = h(
    'button',
    { class: 'primary', onclick: () => location.reload() },
    'Sign in again',
  );
  return [empty('You are signed out', cause), h('div', 'row unlock', again)];
}
